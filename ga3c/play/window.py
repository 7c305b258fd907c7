"""Shows frames in a window. Space pauses, the right arrow steps, and Q or Escape closes it."""

import os
from collections.abc import Iterable

from PIL import Image

from ga3c import plugins
from ga3c.errors import UsageError


class Window:
    def __init__(self, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = plugins.import_module("pygame", "play")
        try:
            pygame.display.init()
            # Without a display, SDL falls back to an invisible driver.
            has_display = pygame.display.get_driver() not in ("offscreen", "dummy")
        except pygame.error:
            has_display = False
        if not has_display:
            raise UsageError("There is no display for a window. Record with --video FILE.mp4.")
        self._title = f"{title} (space: pause, right arrow: one step, Q: quit)"
        self._is_paused = False

    def show(self, frames: Iterable[Image.Image], fps: float) -> None:
        pygame, surface = self._pygame, None
        clock = pygame.time.Clock()
        for frame in frames:
            if surface is None:
                pygame.display.set_caption(self._title)
                pygame.key.set_repeat(300, 60)
                surface = pygame.display.set_mode(frame.size)
            surface.blit(pygame.image.frombytes(frame.tobytes(), frame.size, "RGB"))
            clock.tick(fps)
            if not self._wait_for_next_frame():
                return

    def close(self) -> None:
        self._pygame.display.quit()

    def _wait_for_next_frame(self) -> bool:
        """Handle events until the next frame is due. Returns False if the user quits."""
        pygame = self._pygame
        pygame.display.flip()
        while True:
            # A short timeout, so that Ctrl+C is handled.
            event = pygame.event.wait(100) if self._is_paused else pygame.event.poll()
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key in (pygame.K_q, pygame.K_ESCAPE):
                return False
            if event.type == pygame.WINDOWEXPOSED:
                pygame.display.flip()
            if key == pygame.K_SPACE:
                self._is_paused = not self._is_paused
            elif key == pygame.K_RIGHT:
                self._is_paused = True
                return True
            elif event.type == pygame.NOEVENT and not self._is_paused:
                return True
