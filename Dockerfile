ARG BASE=python:3.13-slim
FROM ${BASE}

# The action runs as root on a checkout that another user owns, and the runner replaces HOME,
# so git's trust has to be set system-wide.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates git nodejs npm \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && git config --system --add safe.directory '*'

# Two environments: whatever `setup` installs for the agent cannot change the gate's libraries.
COPY requirements.txt /opt/agentgate/requirements.txt
RUN python3 -m venv /opt/agent \
 && python3 -m venv /opt/agentgate \
 && /opt/agentgate/bin/pip install --no-cache-dir --disable-pip-version-check --quiet \
      --require-hashes -r /opt/agentgate/requirements.txt \
 && ln -s /opt/agentgate/bin/uv /opt/agentgate/bin/uvx /usr/local/bin/

COPY pyproject.toml README.md /opt/agentgate/src/
COPY agentgate /opt/agentgate/src/agentgate
COPY examples /opt/agentgate/src/examples
COPY entrypoint.py /opt/agentgate/entrypoint.py
# Every job starts a new container, so bytecode that is not in the image is compiled on every run.
RUN /opt/agentgate/bin/pip install --no-cache-dir --disable-pip-version-check --quiet \
      --compile --no-deps --no-build-isolation /opt/agentgate/src \
 && /opt/agentgate/bin/pip check \
 && ln -s /opt/agentgate/bin/agentgate /usr/local/bin/

ENV VIRTUAL_ENV=/opt/agent \
    PATH=/opt/agent/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    UV_LINK_MODE=copy

# No shell: dash drops variables such as INPUT_GITHUB-TOKEN. -I keeps the pull request's files and
# PYTHONPATH out of our imports; it also ignores PYTHONUNBUFFERED, hence -u.
ENTRYPOINT ["/opt/agentgate/bin/python", "-I", "-u", "/opt/agentgate/entrypoint.py"]
