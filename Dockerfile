ARG BASE=python:3.13-slim
FROM ${BASE}

# The action runs as root on a checkout that another user owns, and the runner replaces HOME,
# so git's trust has to be set system-wide.
# Debian's npm depends on over 100 MB of build tools, so it only fetches npm's own release and then goes.
ARG NPM=10.9.11
ARG NPM_SHA256=3ffefbb855a4fe1789b2bb94b529a3e8cd2f16b2a8b87cdef4c0a3c2085983ff
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates git nodejs npm \
 && npm pack --silent --pack-destination /tmp "npm@$NPM" \
 && echo "$NPM_SHA256  /tmp/npm-$NPM.tgz" | sha256sum --check \
 && npm install --silent --global --prefix /usr/local "/tmp/npm-$NPM.tgz" \
 && DEBIAN_FRONTEND=noninteractive apt-get purge -y --auto-remove \
      -o APT::AutoRemove::RecommendsImportant=false -o APT::AutoRemove::SuggestsImportant=false npm \
 && test "$(/usr/local/bin/npm --version)" = "$NPM" \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb /root/.npm /tmp/* \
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
COPY entrypoint.py LICENSE THIRD-PARTY-NOTICES.md /opt/agentgate/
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
