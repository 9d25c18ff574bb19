"""Installs programs from conda-forge. The arguments are a folder, and then the programs."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(folder: str, *programs: str) -> None:
    records = await solve(["conda-forge"], programs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=folder, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
