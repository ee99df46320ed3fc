"""Create a private virtual environment on top of the project's Python, which runs this in the workspace.

    python3 - VENV IMPORTS TARGET CHECKOUT [--pip]

Packages that are installed outside stay importable, and what `setup` installs goes into VENV. Editable
installs that point at TARGET are redirected to CHECKOUT. The last line printed is the PYTHONPATH for that.
"""

import sys

del sys.path[0]  # The checkout's modules must not shadow the standard library.

import os
import re
import site
import venv
from importlib import util
from pathlib import Path

ENTRY_POINT = re.compile(r"^\s*([\w.+-]+)\s*=\s*([\w.]+)\s*:\s*([\w.]+)", re.MULTILINE)
SCRIPT = "#!{python}\nimport sys\nfrom {module} import {root}\nsys.exit({function}())\n"


def main(folder: Path, imports: Path, target: str, checkout: str, *flags: str) -> None:
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    sites = [Path(path) for path in (*user_site, *site.getsitepackages()) if Path(path).is_dir()]
    venv.create(folder, symlinks=True, with_pip="--pip" in flags and not util.find_spec("pip"))
    # The plain path lets pip keep the folder out of an isolated build. The call reads its .pth files.
    lines = "".join(f"{path}\nimport site; site.addsitedir({str(path)!r})\n" for path in sites)
    (next(folder.glob("lib/*/site-packages")) / "zz_outside.pth").write_text(lines)
    write_scripts(sites, folder / "bin")
    print(os.pathsep.join([str(imports), *redirect_editables(sites, imports, target, checkout)]))


def write_scripts(sites: "list[Path]", folder: Path) -> None:
    """Recreate each console script, such as `pytest`. The original cannot see what `setup` installs."""
    # Parsed here, because importing importlib.metadata takes longer than the rest of this script.
    for file in (file for path in sites for file in path.glob("*-info/entry_points.txt")):
        section = file.read_text(errors="replace").partition("[console_scripts]")[2].partition("\n[")[0]
        for name, module, function in ENTRY_POINT.findall(section):
            if not (script := folder / name).exists():
                python = folder / "python"
                root = function.split(".")[0]
                script.write_text(SCRIPT.format(python=python, module=module, root=root, function=function))
                script.chmod(0o755)


def redirect_editables(sites: "list[Path]", imports: Path, target: str, checkout: str) -> "list[str]":
    """Point editable installs at the checkout, and return the paths to add to PYTHONPATH.

    An editable install is either a path in a .pth file, or a finder module that a rewritten copy shadows.
    """
    target_path = re.compile(re.escape(target) + r"(?![\w.-])")
    paths = []
    for file in (file for path in sites for pattern in ("*.pth", "_*.py") for file in path.glob(pattern)):
        text, replacements = target_path.subn(lambda _: checkout, file.read_text(errors="replace"))
        if replacements and file.suffix == ".py":
            (imports / file.name).write_text(text)
        elif replacements:
            paths += [line for line in text.splitlines() if line.startswith(checkout)]
    return paths


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
