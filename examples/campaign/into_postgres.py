"""Makes a copy of this project whose tweets and sales are tables in the PostgreSQL database at $SHOP_URL."""

import argparse
import shutil
import tempfile
from pathlib import Path

import forerun as fr

EXAMPLE = Path(__file__).parent
TABLES = ("tweets", "sales")


def load(data: Path) -> None:
    """By a project with a step for each table, whose target is that table."""
    settings = ['engines.shop = { type = "postgres", url = "${SHOP_URL}" }']
    with tempfile.TemporaryDirectory() as folder:
        (steps := Path(folder, "steps")).mkdir()
        for table in TABLES:
            (steps / f"{table}.sql").write_text(f"from {table}_files")
            settings.append(f"sources.{table}_files.path = '{data.resolve() / table}'")
            settings.append(f'steps.{table}.to = {{ engine = "shop", table = "{table}" }}')
        Path(folder, "forerun.toml").write_text("\n".join(settings))
        fr.Project(folder).run()


def into_postgres(data: Path, project: Path) -> None:
    """`data` is what generate.py wrote. The campaigns stay a file."""
    load(data)
    shutil.copytree(EXAMPLE / "steps", project / "steps", dirs_exist_ok=True)
    shutil.copy(EXAMPLE / "postgres.toml", project / "forerun.toml")
    (project / "data").mkdir(exist_ok=True)
    shutil.copy(data / "campaigns.parquet", project / "data")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path, help="the folder to make")
    into_postgres(EXAMPLE / "data", parser.parse_args().project)
