"""`segtui doctor`."""

from __future__ import annotations

import click

from segtui.cli.arguments import json_option, print_json


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Report this machine's devices, limits, versions and cached models."""
    from segtui.launch.doctor import examine
    from segtui.report.doctor import doctor_text

    findings = examine()
    print_json(findings) if as_json else click.echo(doctor_text(findings))
