# Copy this file to /etc/jupyter/ in the notebook image. It needs Jupyter Server 2.15 or newer.
#
# Jupyter marks a kernel idle whenever the kernel finishes a tracked request. The requests below are
# answered while a cell runs, so by default one of them makes a working kernel look idle.
c = get_config()  # noqa: F821 (Jupyter defines it)
c.MappingKernelManager.untracked_message_types.extend(
    [
        "comm_open",
        "comm_msg",
        "comm_close",
        "usage_request",
        "create_subshell_request",
        "delete_subshell_request",
        "list_subshell_request",
    ]
)
