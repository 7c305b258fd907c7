"""Copy the files that a built-in environment reads into the config, and so into checkpoints."""

import codecs

from ga3c.config import Config
from ga3c.errors import UsageError
from ga3c.system.working_directory import resolve_path

CUSTOM_MAZE_ID = "ga3c/Maze-Custom"


def embed_map_file(config: Config, saved: Config | None = None) -> Config:
    """Replace `env.kwargs.map_file` by `text_map`. It overrides a map inherited from `saved`."""
    kwargs = dict(config.env.kwargs)
    if CUSTOM_MAZE_ID not in config.env.id or not isinstance(kwargs.get("map_file"), str):
        return config
    if kwargs.get("text_map") not in (None, saved and saved.env.kwargs.get("text_map")):
        raise UsageError("env.kwargs has both map_file and text_map. Set one of them to null.")
    from ga3c.envs.maze.text_map import read_map  # imports numba

    path = resolve_path(kwargs.pop("map_file"))
    read_map(path)  # its errors name the file, line and column
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").splitlines()
    kwargs["text_map"] = "\n".join(lines)
    return config.model_copy(update={"env": config.env.model_copy(update={"kwargs": kwargs})})
