"""The package registries that `network.allow` knows by a short name. Only this table has their hosts."""

from msgspec import Struct


class Registry(Struct, frozen=True, kw_only=True):
    """A public registry, and where a machine or a project names another index for its tools."""

    hosts: tuple[str, ...]
    tools: tuple[str, ...]  # names that people may type for it
    manifests: str  # a pattern for the names of the files that show that a project uses it
    variables: str  # a pattern for the names of the variables that hold an index's URL
    files: tuple[str, ...]  # with settings: absolute, under ~, or in the project
    setting: str  # a pattern for the parts of those files, and of `setup`, that hold an index's URL


REGISTRIES = {
    "pypi": Registry(
        hosts=("pypi.org", "files.pythonhosted.org"),
        tools=("pip", "uv", "poetry", "python"),
        manifests=(
            r"pyproject\.toml|setup\.(py|cfg)|Pipfile|tox\.ini|noxfile\.py"
            r"|[^/]*requirements[^/]*(/[^/]*)?\.(txt|in)"
        ),
        variables=r"(PIP|UV)_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS)",
        files=(
            *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf"),
            *("/etc/uv/uv.toml", "~/.config/uv/uv.toml"),
            *("pip.conf", "uv.toml", "pyproject.toml", "Pipfile", "requirements.txt"),
        ),
        setting=(  # A list goes on in the same line or in indented ones. Any other URL is a package's.
            r"(index[-_]url|find[-_]links|(?<!\S)-i )[\s=:\[]*\S+://\S+(\s*[ \t]['\"]?https?://\S+)*"
            r"|\[\[[\w.]*(index|source)]][^\[]*"
        ),
    ),
    "npm": Registry(
        hosts=("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"),
        tools=("npmjs", "yarn", "pnpm", "node"),
        manifests=r"package\.json",
        variables=r"(NPM_CONFIG|COREPACK_NPM|YARN)_REGISTRY|YARN_NPM_REGISTRY_SERVER",
        files=(
            *("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "~/.npmrc", "~/.yarnrc.yml"),
            *(".npmrc", ".yarnrc", ".yarnrc.yml"),
        ),
        setting=r"registry(Server)?[\s=:\"]+\S+",
    ),
    "crates": Registry(
        hosts=("index.crates.io", "static.crates.io"),
        tools=("cargo", "rust"),
        manifests=r"Cargo\.toml",
        variables=r"CARGO_REGISTRIES_\w+_INDEX",
        files=("~/.cargo/config.toml", ".cargo/config.toml"),
        setting=r"(registry|index) *= *\S+",
    ),
    "go": Registry(
        hosts=("proxy.golang.org", "sum.golang.org"),
        tools=("golang", "goproxy"),
        manifests=r"go\.mod",
        variables=r"GO(PROXY|SUMDB)",
        files=("~/.config/go/env",),
        setting=r"GOPROXY=\S+",
    ),
    "maven": Registry(
        hosts=("repo.maven.apache.org", "repo1.maven.org"),
        tools=("mvn", "java"),
        manifests=r"pom\.xml|build\.gradle(\.kts)?",
        variables=r"MVNW_REPOURL",
        files=("/etc/maven/settings.xml", "~/.m2/settings.xml", ".mvn/settings.xml", "pom.xml"),
        setting=r"<(mirrors|repositories|pluginRepositories)>(?s:.*?)</\1>",
    ),
    "gradle": Registry(
        hosts=("plugins.gradle.org", "plugins-artifacts.gradle.org", "services.gradle.org"),
        tools=("gradlew",),
        manifests=r"build\.gradle(\.kts)?",
        variables="",
        files=("gradle/wrapper/gradle-wrapper.properties",),
        setting=r"distributionUrl=\S+",
    ),
    "rubygems": Registry(
        hosts=("rubygems.org", "index.rubygems.org"),
        tools=("gem", "bundler", "ruby"),
        manifests=r"Gemfile",
        variables=r"BUNDLE_MIRROR__\w+",
        files=("/etc/gemrc", "~/.gemrc", "~/.bundle/config", ".bundle/config", "Gemfile"),
        setting=r"BUNDLE_MIRROR\S+ +\S+|:sources:(\s*- *\S+)+|\bsource[ (]\S+",
    ),
}
