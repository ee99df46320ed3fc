"""The allow-list: which of the user's variables a child gets."""

import re
from collections.abc import Iterable

from servo_heartbeat.records.settings import Environment

_ALLOWED = re.compile(
    r"""
      PATH | LANG | LANGUAGE | LC_\w+ | TZ | CI | THRESHOLD | LD_LIBRARY_PATH | PKG_CONFIG_PATH
    | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE | NODE_EXTRA_CA_CERTS | GIT_SSL_CAINFO
    | (HTTPS?|ALL|NO)_PROXY
    | PIP_(CERT|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|TRUSTED_HOST) | UV_(DEFAULT_INDEX|INDEX_URL)
    | PYENV_(ROOT|VERSION) | PYTHONUSERBASE | NPM_CONFIG_REGISTRY | NODE_PATH | VOLTA_HOME | ASDF_DATA_DIR
    | GO(ROOT|PROXY|FLAGS|TOOLCHAIN) | RUSTUP_(HOME|TOOLCHAIN) | JAVA_HOME | DOTNET_ROOT
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"://[^/\s]*@")
# A child has a home of its own, so it must be told where these toolchains live in the user's.
_IN_HOME = {
    "RUSTUP_HOME": ".rustup",
    "VOLTA_HOME": ".volta",
    "ASDF_DATA_DIR": ".asdf",
    "PYTHONUSERBASE": ".local",
}


def child_variables(environment: Environment, pass_env: Iterable[str]) -> dict[str, str]:
    homes = {name: environment.home / folder for name, folder in _IN_HOME.items()}
    variables = {name: str(folder) for name, folder in homes.items() if folder.is_dir()}
    for name, value in environment.variables.items():
        holds_secret = _LOGIN_IN_URL.search(value) or environment.secrets.redact(value) != value
        if name in pass_env or (_ALLOWED.fullmatch(name) and not holds_secret):
            variables[name] = value
    unproxied = variables.get("no_proxy") or variables.get("NO_PROXY")
    no_proxy = ",".join(filter(None, [unproxied, "127.0.0.1", "localhost"]))  # for the meter
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        **variables,
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "NO_COLOR": "1",
        "TERM": "dumb",
        # Python trusts a cached module whose source has the same size and second, so a quick fix is missed.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
