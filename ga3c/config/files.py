"""Config files and presets: lookup, reading and `extends` resolution."""

import difflib
from pathlib import Path

from ga3c.config.layers import apply_layers, migrate_logged_config
from ga3c.config.tree import Node
from ga3c.config.yaml_text import MAX_DEPTH, MAX_SIZE, parse_yaml
from ga3c.errors import UsageError, format_suggestion

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_SUFFIXES = (".yaml", ".yml")


def list_presets() -> dict[str, str]:
    """The first comment line of each preset, by name."""
    summaries = {}
    for name, path in _list_preset_files().items():
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        summaries[name] = next((line.lstrip("# ") for line in lines if line.startswith("#")), "")
    return summaries


def read_source(source: str, preset_substitute: Node | None = None) -> Node:
    """A preset or a file, merged over those that it extends.

    `preset_substitute` takes the place of any preset among them.
    """
    return _read_with_parents(_find_source(source, Path(), ""), (), preset_substitute)


def _read_with_parents(path: Path, descendants: tuple[Path, ...], substitute: Node | None) -> Node:
    if substitute and path in _list_preset_files().values():
        return substitute
    tree = _read_file(path)
    extends = tree.value.pop("extends", None)
    if extends is None:
        return migrate_logged_config(tree)
    label = f"extends ({extends.source_location})"
    if not isinstance(extends.value, str):
        raise UsageError(f"{label} should name one preset or one .yaml file.")
    parent = _find_source(extends.value, path.parent, f"{label}: ")
    chain = (*descendants, path)
    if any(parent.samefile(child) for child in chain):
        raise UsageError(f"{label} forms a cycle: {' -> '.join(map(str, (*chain, parent)))}.")
    if len(chain) >= MAX_DEPTH:
        raise UsageError(f"{label} exceeds the limit of {MAX_DEPTH} files in a chain.")
    return apply_layers(_read_with_parents(parent, chain, substitute), [tree])


def _read_file(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_SIZE + 1)
        if len(text) > MAX_SIZE:
            raise UsageError(f"{path} exceeds the limit of {MAX_SIZE / 1e6:g} MB for a config.")
        tree = parse_yaml(text, lambda line: f"{path}, line {line}")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not (tree.is_empty or isinstance(tree.value, dict)):
        raise UsageError(f"Expected a mapping, as `key: value` ({tree.source_location}).")
    return Node(tree.value or {}, str(path))


def _find_source(source: str, directory: Path, context: str) -> Path:
    preset_files = _list_preset_files()
    if source.lower() in preset_files:
        return preset_files[source.lower()]
    if not source.lower().endswith(_SUFFIXES):
        hint = format_suggestion(source, preset_files)
        raise UsageError(f"{context}{source!r} is not a preset or a .yaml file. {hint}")
    try:
        path = directory / Path(source).expanduser()
        if path.exists():
            return path
        sibling_files = {file.stem: str(file) for file in _list_yaml_files(path.parent)}
    except (OSError, RuntimeError) as error:  # permission denied, or `~nobody`
        raise UsageError(f"{context}Cannot read {source}: {error}") from None
    # Compared without the suffix, which would make all short names similar.
    nearest = difflib.get_close_matches(path.stem, [*sibling_files, *preset_files], n=1)
    hint = f" Did you mean {sibling_files.get(nearest[0], nearest[0])!r}?" if nearest else ""
    raise UsageError(f"{context}There is no file {path}.{hint}")


def _list_preset_files() -> dict[str, Path]:
    # Only a wheel has the copy inside the package, so in a checkout edits take effect at once.
    packaged = _PACKAGE_DIRECTORY / "presets"
    directory = packaged if packaged.is_dir() else _PACKAGE_DIRECTORY.parent / "configs"
    return dict(sorted((path.stem, path) for path in _list_yaml_files(directory)))


def _list_yaml_files(directory: Path) -> list[Path]:
    return [path for path in directory.glob("*") if path.suffix in _SUFFIXES]
