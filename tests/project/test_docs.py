"""Each page's Python blocks run in order, in one process. Those titled "GPU" run only on one."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r'^```python( title="GPU")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = {
    path.relative_to(ROOT).as_posix(): BLOCK.findall(path.read_text(encoding="utf-8"))
    for path in [
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/*.md")),
        *sorted(ROOT.glob("examples/*/README.md")),
    ]
}


def run(python, folder, page, blocks):
    script = folder / "page.py"
    script.write_text("\n".join(blocks), encoding="utf-8")
    result = python(
        f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')",
        env={"PYTHONPATH": os.pathsep.join([str((ROOT / page).parent), os.environ.get("PYTHONPATH", "")])},
        cwd=folder,
    )
    last = (result.stderr.strip().split("Traceback")[-1:] or [""])[0]
    if result.returncode and (absent := re.search(r"^.*(LibraryNotFound|ModuleNotFound)Error.*", last, re.M)):
        pytest.skip(absent[0])
    assert result.returncode == 0, result.stderr


@pytest.mark.stand_in
@pytest.mark.parametrize(
    "page", [page for page, blocks in PAGES.items() if not all(gpu for gpu, _ in blocks)]
)
def test_blocks_that_need_no_gpu(python, tmp_path, page):
    run(python, tmp_path, page, [code for gpu, code in PAGES[page] if not gpu])


@pytest.mark.gpu
@pytest.mark.parametrize("page", [page for page, blocks in PAGES.items() if any(gpu for gpu, _ in blocks)])
def test_all_blocks_on_a_gpu(python, tmp_path, page):
    run(python, tmp_path, page, [code for _, code in PAGES[page]])


def test_the_readme_shows_the_real_error(stream):
    import dynacuda as dc

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    saxpy = dc.compile(re.search(r'compile\("""(.*?)"""', readme, re.DOTALL)[1])["saxpy"]
    with pytest.raises(TypeError) as caught:
        saxpy(2.0, stream.zeros(4, "float64"), stream.zeros(4, "float32"), 4, total_threads=4)
    assert f"TypeError: {caught.value}\n" in readme
