import re

import pytest
from processes import ROOT, call


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/simpy.md", "docs/sessions.md", "docs/batch.md"]
)
def test_a_pages_code_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    (tmp_path / "script.py").write_text("\n".join(blocks))
    assert "pyarrow.Table" in call("python", "script.py", cwd=tmp_path)
    for name in re.findall(r'savefig\("(.*?)"', "".join(blocks)):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")
