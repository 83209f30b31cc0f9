"""Makes docs/img/comment.png and docs/img/page.png, from a real run of the demo's agent with a bug in it.

python -m benchmarks.pictures

The pictures were made with the fonts Inter, DejaVu Sans Mono and Noto Color Emoji.
"""

import io
import shutil
import tempfile
from pathlib import Path

import cmarkgfm
from cmarkgfm.cmark import Options
from PIL import Image

from tests.oracles import ROOT
from tests.project import Project
from tests.report.browser import chromium

STYLE = """
body { margin: 0; padding: 8px; background: #fff; color: #1c2128; font: 14px/1.5 Inter, sans-serif; }
main { padding: 2px 20px 6px; border: 1px solid #d3d9e0; border-radius: 8px; }
h3 { margin: 16px 0 10px; font-size: 18px; }
h3, strong, th { font-weight: 600; }
p, table, details, pre { margin: 0 0 12px; }
details[open] summary { margin-bottom: 8px; }
code { padding: 2px 5px; border-radius: 5px; background: #eff1f4; font: 12px "DejaVu Sans Mono", monospace; }
pre { padding: 10px 0; border-radius: 6px; background: #f6f8fa; white-space: pre-wrap; }
pre code { padding: 0; background: none; }
pre span { display: block; padding: 2px 14px; }
pre [data-sign="-"] { background: #ffe9e8; color: #8f1420; }
pre [data-sign="+"] { background: #dcf8e3; color: #14622c; }
table { border-collapse: collapse; }
th, td { padding: 5px 13px; border: 1px solid #d3d9e0; }
"""
# This opens the comment's first collapsed section, as a reader would, and colours the lines of its diff.
EXPAND_FIRST_DETAILS = """() => {
    document.querySelector("details").open = true;
    const code = document.querySelector("pre code");
    code.replaceChildren(...code.textContent.trimEnd().split("\\n").map(line => {
        const span = document.createElement("span");
        [span.textContent, span.dataset.sign] = [line, line[0]];
        return span;
    }));
}"""


def run_demo(project):
    shutil.copytree(
        ROOT / "examples/refund", project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*")
    )
    project.commit()
    project.baseline()
    project.git("checkout", "-qb", "amounts-in-cents")
    agent = project / "agent.py"
    agent.write_text(agent.read_text().replace("amount=amount)", "amount=amount * 100)"))
    project.commit()
    assert project.run("--markdown", "comment.md").code == 1
    assert project.cli("report", "--html", "page.html").code == 0


def save_picture(screenshot, name):
    path = ROOT / "docs/img" / name
    picture = Image.open(io.BytesIO(screenshot)).convert("RGB")
    picture.quantize(256, Image.Quantize.MEDIANCUT, kmeans=1, dither=Image.Dither.NONE).save(
        path, optimize=True
    )
    print(f"{name}: {path.stat().st_size / 1000:.0f} kB")


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        project = Project(Path(folder) / "refund-agent")
        run_demo(project)
        comment = cmarkgfm.github_flavored_markdown_to_html(
            (project / "comment.md").read_text(encoding="utf-8"), options=Options.CMARK_OPT_UNSAFE
        )
        page = browser.new_page(viewport={"width": 780, "height": 100}, device_scale_factor=2)
        page.set_content(f"<!doctype html><style>{STYLE}</style><main>{comment}</main>")
        page.evaluate(EXPAND_FIRST_DETAILS)
        save_picture(page.screenshot(full_page=True), "comment.png")
        page = browser.new_page(viewport={"width": 1200, "height": 790}, device_scale_factor=1.25)
        page.goto((project / "page.html").as_uri())
        page.wait_for_selector("h1")
        save_picture(page.screenshot(), "page.png")


if __name__ == "__main__":
    main()
