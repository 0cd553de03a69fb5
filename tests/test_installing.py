"""Aurora away from its checkout. Its libraries are borrowed from this environment."""

import shutil
import site
import subprocess
import sys
import venv

import pytest
from processes import ROOT, digest_in


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("git"), reason="needs git and POSIX paths")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_model_runs_from_an_installed_copy(tmp_path, source):
    project, pip = tmp_path / "project", (sys.executable, "-m", "pip", "--quiet")
    for name in ("aurora", "plugins", "simpkgs"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        call(*pip, "wheel", *offline, ".", cwd=project)
        requirement = next(project.glob("aurora_pdes-*.whl"))
    else:
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false")
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            call(*git, *step, cwd=project)
        requirement = f"git+{project.as_uri()}"

    python = tmp_path / "venv" / "bin" / "python"
    venv.create(tmp_path / "venv", symlinks=True)
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    call(python, *pip[1:], "install", *offline, requirement, cwd=tmp_path)
    shutil.rmtree(project)
    assert call(python, "-c", "import aurora; print(aurora.__file__)", cwd=tmp_path).startswith(str(tmp_path))

    aurora = python.with_name("aurora")
    call(aurora, "new", "demo", cwd=tmp_path)
    digests = [digest_in(call(aurora, "run", "demo", "--workers", count, cwd=tmp_path)) for count in "02"]
    assert digests[0] == digests[1]
    assert (tmp_path / "results" / "demo" / "Visit.parquet").exists()
    call(aurora, "new", "samples", "--sample", "phold", cwd=tmp_path)
    assert "events" in call(aurora, "run", "samples/simpkgs/PHOLD.ini", "--until", "9", cwd=tmp_path)
