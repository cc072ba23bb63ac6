# Any base with Python 3.11 or later will do. Commands and `claimSetup` also need /bin/sh in it.
ARG BASE=docker.io/library/python:3.11-slim
FROM ${BASE}
RUN ["python3", "-c", "import os; os.mkdir('/workspace'); os.chown('/workspace', 1000, 1000)"]
COPY *.py /opt/runtime/
ENV HOME=/workspace
WORKDIR /workspace
# The user is given by number, so that the kubelet can verify runAsNonRoot.
USER 1000:1000
EXPOSE 8888
ENTRYPOINT ["python3", "-B", "/opt/runtime/server.py"]
