"""`ga3c describe`: the resolved config and the network, as YAML with comments."""

import textwrap
from argparse import Namespace
from contextlib import closing

from ga3c.config import dump_config, load_config, resolve_gpu_section
from ga3c.envs.probe import SpacesProbe
from ga3c.system.terminal import print_line


def run_command(options: Namespace) -> None:
    config = load_config(options.source, options.overrides)
    with closing(SpacesProbe(config.env, config.runtime)) as probe:
        import numpy as np

        from ga3c.acceleration.options import choose_compute_options, choose_device
        from ga3c.collectors.selection import create_collector
        from ga3c.learn.defaults import apply_vector_defaults
        from ga3c.model.build import build_network

        spaces = probe.wait_for_spaces()
    device = choose_device(config.device)
    config = resolve_gpu_section(apply_vector_defaults(config, spaces), device.type == "cuda")
    config = config.model_copy(update={"device": str(device)})
    network = build_network(config.model, spaces, learn=config.learn)
    compute = choose_compute_options(config, network)
    collector = create_collector(config, compute, network, np.random.SeedSequence(0))
    lines = [
        f"observation {key}: {part}{'' if key in network.input_parts else ', not an input'}"
        for key, part in spaces.observation.items()
    ]
    lines += [
        f"action{f' {key}' if part.path else ''}: {part}" for key, part in spaces.action.items()
    ]
    lines += ["actions are masked"] * spaces.masked
    lines += network.describe_automatic_choices()
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    lines += ["", repr(network), "", f"parameters: {parameter_count:,}"]
    lines.append(f"rollout buffers: {collector.get_buffer_bytes() / 1e6:,.1f} MB")
    print_line(dump_config(collector.apply_to_config(compute.apply_to_config(config))))
    print_line(textwrap.indent("\n".join(lines), "# "))
