FROM python:3.13-slim AS dependencies

# Perl's libraries come with git, and serve only `git svn`, `git send-email` and their like.
# `agent` must own nothing that lasts: its uid is unlike a host user's, and /tmp is swept after each child.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends bash ca-certificates git make \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* /usr/share/perl /usr/lib/*/perl /usr/lib/*/libperl.so* \
 && useradd --uid 58231 --home-dir /tmp --no-create-home --no-log-init --shell /bin/bash agent \
 && install -d -m 755 /var/cache/heartbeat \
 && install -d -m 711 /var/lib/heartbeat

# Heartbeat has an environment of its own, off PATH, so that a project's python3 is a clean one.
# Large packages that a beat seldom loads go without their bytecode.
COPY requirements.lock /usr/src/heartbeat/
RUN python3 -m venv /opt/heartbeat \
 && /opt/heartbeat/bin/pip install --no-cache-dir --require-hashes --only-binary :all: \
      --requirement /usr/src/heartbeat/requirements.lock \
 && find /opt/heartbeat/lib/*/site-packages/pip /opt/heartbeat/lib/*/site-packages/setuptools \
      /opt/heartbeat/lib/*/site-packages/pygments -name __pycache__ -prune -exec rm -r {} + \
 && ln -s /opt/heartbeat/bin/heartbeat /opt/heartbeat/bin/heartbeat-action /usr/local/bin/

# Children run as `agent`, who can enter its own folder in TMPDIR but cannot list the others.
ENV HEARTBEAT_SANDBOX_USER=agent \
    HEARTBEAT_CACHE=/var/cache/heartbeat \
    TMPDIR=/var/lib/heartbeat

# No shell in between: it would drop variables such as INPUT_COST-CEILING.
ENTRYPOINT ["heartbeat-action"]

FROM dependencies AS package

# With -I, a job's PYTHONPATH cannot put the workspace's code into the process that holds the keys.
# With -u, a mask reaches the runner before any line that needs it.
COPY . /usr/src/heartbeat
RUN /opt/heartbeat/bin/pip install --no-cache-dir --no-index --no-deps --no-build-isolation \
      --no-warn-script-location --root /package /usr/src/heartbeat \
 && sed -i '1s/$/ -Iu/' /package/opt/heartbeat/bin/*

# All that a change of the source touches is in this one last layer.
FROM dependencies
COPY --from=package /package/opt/heartbeat /opt/heartbeat
