"""MkDocs hooks that gather the site's pages from the whole repository.

Every page keeps its path from the repository's root, so a relative link means the same here as on GitHub.
A link to a script, config, notebook or folder leads to a generated page that shows it.
"""

import json
import posixpath
import re
import runpy
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
NAMES: dict[str, str] = runpy.run_path(str(ROOT / "tests" / "support" / "public_names.py"))["NAMES"]
API_OVERVIEW = "docs/reference/api.md"
SHOWN_AS_TEXT = {
    ".py": "python",
    ".yaml": "yaml",
    ".cff": "yaml",
    ".toml": "toml",
    ".txt": "text",
    "": "text",
}
RELATIVE_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
NOT_SEARCHED = "---\nsearch: {exclude: true}\n---\n"


def found(*patterns: str) -> list[str]:
    paths = (path for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return [path.relative_to(ROOT).as_posix() for path in paths]


def api_path(package: str) -> str:
    return f"docs/reference/api/{package}.md"


def api_page(package: str, modules: griffe.ModulesCollection) -> str:
    """Give mkdocstrings each public name, and of a class its public methods and documented attributes."""
    names = NAMES[package].split()
    entries = [f"---\ntitle: {package}\n---\n# `{package}`\n"]
    for name in dict.fromkeys(name.partition(".")[0] for name in names):
        methods = [listed.partition(".")[2] for listed in names if listed.startswith(f"{name}.")]
        attributes = [
            member.name
            for member in modules[f"{package}.{name}"].members.values()
            if member.is_attribute and member.docstring and not member.name.startswith("_")
            if "property" not in member.labels
        ]
        users_make_it = name in names  # otherwise its constructor and attributes are internal
        members = attributes + methods if users_make_it else methods
        options = {"members": members, "inherited_members": methods, "merge_init_into_class": users_make_it}
        entries.append(f"::: {package}.{name}\n    options: {json.dumps(options)}\n")
    return "\n".join(entries)


def notebook_cells(path: Path) -> Iterator[str]:
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        yield source if cell["cell_type"] == "markdown" else f"```python\n{source}\n```"


def page_showing(target: str) -> str | None:
    """The path of the page for a file or folder, or None if the browser gets the file itself."""
    path = ROOT / target
    if path.is_dir():
        return f"{target}/README.md" if (path / "README.md").exists() else f"{target}/index.md"
    if path.is_file() and path.suffix in (*SHOWN_AS_TEXT, ".ipynb"):
        return f"{target}.md" if path.suffix else f"{target}.txt.md"
    return None


def shown(target: str) -> str:
    """Markdown that shows a folder, a notebook or a text file."""
    path = ROOT / target
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith((".", "__")))
        return f"# `{target}/`\n\n" + "".join(f"- [`{name}`]({name})\n" for name in names)
    if path.suffix == ".ipynb":
        return "\n\n".join([*notebook_cells(path), f"This page shows the notebook `{target}`."])
    return f"# `{target}`\n\n````{SHOWN_AS_TEXT[path.suffix]}\n{path.read_text(encoding='utf-8')}\n````\n"


def resolved(link: str, page: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def on_config(config: MkDocsConfig) -> None:
    below = {
        "Python API": [api_path(package) for package in NAMES],
        "Models": [card for card in found("models/*.md") if card != "models/README.md"],
        "Datasets": found("datasets/*/README.md"),
    }
    for section in config.nav:
        for title, pages in section.items():
            if title in below:
                pages.extend(below[title])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages, and then whatever they link to. MkDocs reports a link to something that is missing."""

    def add(path: str, content: str | None = None) -> File:
        if previous := files.get_file_from_path(path):
            files.remove(previous)
        file = File(path, str(ROOT), config.site_dir, config.use_directory_urls)
        if content is not None:
            file.content_string = content
        files.append(file)
        return file

    for file in list(files):
        if file.src_dir == config.docs_dir:
            files.remove(file)
    for asset in found("docs/site/assets/*"):
        add(asset)
    modules = griffe.load("vislab", search_paths=[ROOT]).modules_collection
    for package in NAMES:
        add(api_path(package), api_page(package, modules))
    unread = [add(page) for page in found("*.md", "docs/**/*.md", "models/*.md", "datasets/**/*.md")]
    while unread:
        file = unread.pop()
        for link in RELATIVE_LINK.findall(file.content_string):
            target = resolved(link, file.src_uri)
            page = page_showing(target)
            if files.get_file_from_path(page or target):
                continue
            if page:
                unread.append(add(page, NOT_SEARCHED + shown(target)))
            elif (ROOT / target).is_file():
                add(target)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    here = page.file.src_uri

    def link_to_page(link: re.Match[str]) -> str:
        shown_at = page_showing(resolved(link[0], here))
        return posixpath.relpath(shown_at, posixpath.dirname(here) or ".") if shown_at else link[0]

    markdown = RELATIVE_LINK.sub(link_to_page, markdown)
    if here == API_OVERVIEW:
        for package in NAMES:
            markdown = markdown.replace(f"`{package}`", f"[`{package}`](api/{package}.md)")
    return markdown


def on_page_content(html: str, **_: object) -> str:
    """Docstrings name the steering token <and>, which a browser would take for a tag."""
    return html.replace("<and>", "&lt;and&gt;")
