"""Each page's blocks run in order, in one process, and must print the output that the page shows."""

import importlib.util
import json
import os
import pkgutil
import re

import pytest

from tests.project.manual import PAGES, ROOT, Block, script_of, without_results

SMOOTH = re.compile(r"smoothILi(\d+)E")  # The symbol of smooth<PER_THREAD>.
REPORT = """
import json, os
from tests.driver.control import Fake

fake = Fake(os.environ["DYNACUDA_DRIVER_PATH"])
launches = {(each.name, each.grid[0], each.block[0]) for each in fake.launches()}
print(json.dumps({"violations": fake.violations(), "launches": list(launches)}))
"""


def run(python, folder, page, blocks):
    script = folder / "page.py"
    script.write_text(script_of(blocks), encoding="utf-8")
    result = python(
        f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')",
        env={"PYTHONPATH": os.pathsep.join([str((ROOT / page).parent), os.environ.get("PYTHONPATH", "")])},
        cwd=folder,
    )
    last = (result.stderr.strip().split("Traceback")[-1:] or [""])[0]
    if result.returncode and (absent := re.search(r"^.*(LibraryNotFound|ModuleNotFound)Error.*", last, re.M)):
        pytest.skip(absent[0])
    assert result.returncode == 0, result.stderr
    for block in blocks:
        if block.title.startswith("Output"):
            assert block.text in result.stdout
    return result.stdout


def pages_with(title):
    return [page for page in PAGES if any(each.is_code and each.title == title for each in PAGES[page])]


@pytest.mark.stand_in
@pytest.mark.parametrize("page", pages_with(""))
def test_blocks_that_need_no_gpu(python, tmp_path, page):
    run(python, tmp_path, page, [each for each in PAGES[page] if each.is_code and not each.title])


@pytest.mark.gpu
@pytest.mark.parametrize("page", pages_with("GPU"))
def test_all_blocks_on_a_gpu(python, tmp_path, page):
    run(python, tmp_path, page, PAGES[page])


@pytest.mark.stand_in
def test_the_tutorial_runs_on_the_test_driver(python, tmp_path):
    page = "docs/tutorial.md"
    blocks = [each for each in PAGES[page] if each.title != "Output on a GPU" and '"cuda"' not in each.text]
    if importlib.util.find_spec("torch"):
        # PyTorch cannot start on the test driver, but it can trace the operator on tensors without data.
        traced = """
signal = torch.empty(1000, device="meta", requires_grad=True)
smooth(signal, radius).sum().backward()
assert signal.grad.shape == (1000,)
"""
        blocks.append(Block("python", "", traced))
    else:
        blocks = [each for each in blocks if "import torch" not in each.text]
    output = run(python, tmp_path, page, [*map(without_results, blocks), Block("python", "", REPORT)])

    report = json.loads(output.splitlines()[-1])
    assert report["violations"] == []
    # The last 4,096 launches are kept, and they reach back into tuning. Each must just cover the signal.
    launches = [
        (int(found[1]), *sizes) for name, *sizes in report["launches"] if (found := SMOOTH.search(name))
    ]
    assert {(per_thread, block) for per_thread, _, block in launches} >= {(2, 256), (4, 64), (4, 256)}
    for per_thread, grid, block in launches:
        assert (grid - 1) * block * per_thread < 1_000_000 <= grid * block * per_thread


def test_every_page_is_listed():
    readme, site = ((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "mkdocs.yml"))
    pages = {path.name for path in ROOT.glob("docs/*.md")}
    assert set(re.findall(r"[\w-]+\.md", site)) == pages
    table = readme.partition("## Manual")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)", table)) == pages


def test_the_reference_covers_each_public_module():
    listed = re.findall(r"^::: (.*)", (ROOT / "docs/reference.md").read_text(encoding="utf-8"), re.MULTILINE)
    found = {
        f"{package}.{each.name}"
        for package in ("dynacuda", "dynacuda.safe")
        for each in pkgutil.iter_modules([str(ROOT / package.replace(".", "/"))])
        if not each.name.startswith("_")
    }
    # `safe` repeats names of `dynacuda`, and the rest of `compat` has the names of cuda.bindings.
    assert {name.removesuffix(".install") for name in listed} == found - {"dynacuda.safe"} | {"dynacuda"}


def test_the_readme_shows_the_real_error(stream):
    import dynacuda as dc

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    saxpy = dc.compile(re.search(r'compile\("""(.*?)"""', readme, re.DOTALL)[1])["saxpy"]
    with pytest.raises(TypeError) as caught:
        saxpy(2.0, stream.zeros(4, "float64"), stream.zeros(4, "float32"), 4, total_threads=4)
    assert f"TypeError: {caught.value}\n" in readme
