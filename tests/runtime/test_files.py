"""File calls, through both SDKs."""

import io
import random
import socket

import e2b
import pytest
from k8s_agent_sandbox.exceptions import SandboxRequestError

from sandkeeper.dev.waiting import wait_for
from sandkeeper.runtime import contract
from tests.runtime.support import MIB, SECRET

pytestmark = pytest.mark.xdist_group("runtime")
FORM = "multipart/form-data; boundary=edge"
FIELD = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
NAMES = ["a/b/c.txt", "-rf", "é 100%2F?#;+&.txt", 'it\'s "x" \\ $(y)', " spaces ", "n" * 255]


@pytest.mark.parametrize("send", [bytes, io.BytesIO])
@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_files_keep_their_names_and_bytes(runtime, name, send):
    content = bytes(range(256)) + b"\r\n--\r\n\r\n" + send.__name__.encode()

    runtime.agent.files.write(f"agent/{name}", send(content))
    runtime.e2b.files.write(f"e2b/{name}", send(content))
    runtime.e2b.files.write_files([{"path": f"{n}/{name}", "data": content} for n in (1, 2)])

    for top in ("agent", "e2b", "1", "2"):
        assert (runtime.folder / top / name).read_bytes() == content
    assert runtime.agent.files.read(f"e2b/{name}") == content
    assert runtime.e2b.files.read(f"agent/{name}", format="bytes") == content


@pytest.mark.parametrize("sdk", ["agent", "e2b"])
def test_a_large_file_goes_both_ways_in_flat_memory(fresh, sdk):
    content, files = random.Random(1).randbytes(MIB) * 64, getattr(fresh, sdk).files
    before = fresh.peak_memory()

    files.write("large", io.BytesIO(content))

    assert files.read("large", **{"e2b": {"format": "bytes"}}.get(sdk, {})) == content
    assert fresh.peak_memory() - before < 12 * MIB


def test_a_compressed_upload_is_unpacked_in_flat_memory(fresh):
    before = fresh.peak_memory()

    fresh.e2b.files.write("zeros", bytes(64 * MIB), gzip=True)

    assert (fresh.folder / "zeros").stat().st_size == 64 * MIB
    assert fresh.peak_memory() - before < 12 * MIB


def test_a_write_keeps_the_mode_and_goes_through_a_link(runtime):
    runtime.agent.run("touch script; chmod 750 script; ln -s script link")

    runtime.e2b.files.write("~/link", "echo ran")

    assert runtime.agent.run("./script").stdout == "ran\n"
    info = runtime.e2b.files.get_info("link")
    assert (info.type, info.symlink_target, info.mode) == (e2b.FileType.SYMLINK, "script", 0o750)


def test_folders_are_made_listed_moved_and_removed(runtime):
    files = runtime.e2b.files
    assert [files.make_dir("tree/inner"), files.make_dir("tree/inner")] == [True, False]
    runtime.agent.run("cd tree; echo 12 > inner/file; ln -s gone link; touch $(printf '\\377')")

    moved = files.rename("tree", "elsewhere/tree")

    assert (moved.path, moved.type) == (f"{runtime.folder}/elsewhere/tree", e2b.FileType.DIR)
    names = [each.name for each in files.list(moved.path, depth=2)]
    assert names == ["inner", "file", "link", "\ufffd"]
    (file,) = runtime.agent.files.list("elsewhere/tree/inner")
    assert (file.name, file.type, file.size) == ("file", "file", 3)
    files.remove("elsewhere")
    assert not files.exists("elsewhere") and not runtime.agent.files.exists("elsewhere")
    with pytest.raises(e2b.FileNotFoundException, match="elsewhere"):
        files.read("elsewhere")
    with pytest.raises(e2b.FileNotFoundException):
        files.list("elsewhere")


def test_a_large_folder_is_listed_whole(runtime):
    runtime.agent.run("mkdir many; cd many; seq 1200 | xargs touch")

    assert len(runtime.e2b.files.list("many")) == len(runtime.agent.files.list("many")) == 1200


def test_a_watcher_sees_an_upload_once_and_new_folders(runtime):
    runtime.e2b.files.make_dir("watched")
    watcher = runtime.e2b.files.watch_dir("watched", recursive=True)

    runtime.e2b.files.write("watched/file", "text")
    runtime.agent.run("mkdir watched/new; touch watched/new/deep")

    seen = [(each.name, each.type.value) for each in watcher.get_new_events()]
    watcher.stop()
    assert seen == [
        ("file", "create"),
        ("file", "write"),
        ("new", "create"),
        ("new/deep", "create"),
    ]


def test_an_absolute_path_whose_slash_the_sdk_drops_is_not_nested(fresh):
    absolute = f"{fresh.folder}/app.py"

    fresh.agent.files.write(absolute, "text")

    assert [each.name for each in fresh.folder.iterdir()] == ["app.py"]
    assert fresh.agent.run(f"cat {absolute}").stdout == "text"
    assert fresh.agent.files.read(absolute) == b"text"


def test_a_path_that_may_mean_two_files_is_refused_with_the_fix(fresh, tmp_path):
    with pytest.raises(SandboxRequestError) as refused:
        fresh.agent.files.write(f"{tmp_path}/file", "text")
    assert "allow_unsafe_paths=True" in refused.value.response.json()["message"]
    assert not list(fresh.folder.iterdir())

    fresh.agent.files.write(f"{tmp_path}/file", "absolute", allow_unsafe_paths=True)
    fresh.agent.files.write(f".{tmp_path}/file", "relative", allow_unsafe_paths=True)

    assert fresh.agent.run(f"cat {tmp_path}/file .{tmp_path}/file").stdout == "absoluterelative"


@pytest.mark.parametrize(
    ("disposition", "name"),
    [
        pytest.param(b"form-data; name=file; filename=bare", "bare", id="no-quotes"),
        pytest.param(b'form-data; filename="first"; name="file"', "first", id="other-order"),
        pytest.param(b'form-data; name="file"; filename="go\\"s"', 'go"s', id="backslash"),
        pytest.param(b"form-data; name=file; filename*=UTF-8''%C3%A9", "é", id="rfc-5987"),
    ],
)
def test_a_form_of_any_client_may_arrive_a_byte_at_a_time(runtime, disposition, name):
    other = b'--edge\r\nContent-Disposition: form-data; name="note"\r\n\r\nhello\r\n'
    field = b"--edge\r\ncontent-disposition: %s\r\n\r\n" % disposition
    pieces = (bytes([byte]) for byte in other + field + b"\r\n--edg\r\n" + b"\r\n--edge--")

    url = f"{runtime.agent_url}/upload"
    runtime.http.post(url, data=pieces, headers={"Content-Type": FORM}).raise_for_status()

    assert (runtime.folder / name).read_bytes() == b"\r\n--edg\r\n"


@pytest.mark.parametrize("kind", [FORM, "application/octet-stream"])
def test_an_upload_that_breaks_off_leaves_the_old_file(runtime, kind):
    runtime.e2b.files.write("kept/file", "old")
    head = f"POST /files?path=kept/file HTTP/1.1\r\nHost: x\r\nContent-Type: {kind}\r\n"
    head += f"Content-Length: {4 * MIB}\r\n{contract.SECRET_HEADER}: {SECRET}\r\n\r\n"

    def count():
        return len(list((runtime.folder / "kept").iterdir()))

    with socket.create_connection(("127.0.0.1", runtime.port)) as client:
        client.sendall(head.encode() + FIELD % b"file" + bytes(2 * MIB))
        wait_for(lambda: count() == 2, "the upload to begin")
    wait_for(lambda: count() == 1, "what came to be removed")

    assert runtime.e2b.files.read("kept/file") == "old"


def test_a_form_with_no_end_leaves_the_old_file(runtime):
    runtime.e2b.files.write("whole", "old")

    url, form = f"{runtime.agent_url}/upload", FIELD % b"whole" + b"new"
    reply = runtime.http.post(url, data=form, headers={"Content-Type": FORM})

    assert (reply.status_code, "cut off" in reply.json()["message"]) == (400, True)
    assert runtime.e2b.files.read("whole") == "old"


def test_a_path_that_makes_sense_in_the_project_and_at_the_root_is_refused(fresh, tmp_path):
    (tmp_path / "file").write_text("old")
    fresh.agent.run(f"mkdir -p .{tmp_path}")

    for call in (lambda path: fresh.agent.files.write(path, "new"), fresh.agent.files.read):
        with pytest.raises(SandboxRequestError) as refused:
            call(f"{tmp_path}/file")
        assert "may mean" in refused.value.response.json()["message"]

    fresh.agent.files.write(f"{tmp_path}/only-here/file", "text")
    assert fresh.agent.run(f"cat .{tmp_path}/only-here/file").stdout == "text"
    assert fresh.agent.files.read(f"{tmp_path}/only-here/file") == b"text"


@pytest.mark.parametrize("path", [".", "./", "dots/inner/..", "dots/."])
def test_a_dot_is_never_removed(runtime, path):
    runtime.e2b.files.write("dots/inner/file", "text")

    with pytest.raises(e2b.InvalidArgumentException, match="never removed"):
        runtime.e2b.files.remove(path)

    assert runtime.e2b.files.read("dots/inner/file") == "text"


def test_a_watcher_follows_only_what_is_still_in_its_folder(fresh):
    fresh.e2b.files.make_dir("watched/a/b")
    watcher = fresh.e2b.files.watch_dir("watched", recursive=True)

    fresh.agent.run("mv watched/a out; touch out/b/file; rmdir watched; mkdir watched")

    assert [(each.name, each.type.value) for each in watcher.get_new_events()] == [("a", "rename")]
    with pytest.raises(e2b.SandboxException, match="was removed"):
        watcher.get_new_events()
