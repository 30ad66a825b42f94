"""Which MLflow store a command uses, and how to name it without giving away a password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from cnnjax.errors import CnnjaxError

SQLITE = "sqlite:///"
CREDENTIALS = re.compile(r"(?<=://)[^\s/]*@|(?<=://)[^\s/:@]+:\S*@")
SECRET_QUERY = re.compile(r"(?i)\b(password|passwd|pwd|token|secret)=[^\s&;]+")


def redact(text: str) -> str:
    return SECRET_QUERY.sub(r"\1=***", CREDENTIALS.sub("", text))


@dataclass(frozen=True)
class Location:
    uri: str = field(repr=False)
    folder: Path
    """Beside the database, or where the command was typed. Unfinished work is kept under it."""
    root: Path = field(compare=False)
    """Where the command was typed."""
    named: bool = field(compare=False)
    """Whether the command itself gave the URI."""

    @classmethod
    def of(cls, uri: str | None = None, root: Path | None = None) -> "Location":
        root, named = root or Path.cwd(), bool(uri)
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
        if "://" not in uri and uri.endswith((".db", ".sqlite", ".sqlite3")):
            uri = SQLITE + uri
        if uri.startswith(SQLITE):
            name, mark, options = uri.removeprefix(SQLITE).partition("?")
            database = (root / Path(unquote(name)).expanduser()).resolve()  # one name, one lock
            uri = SQLITE + quote(str(database), safe="/:\\") + mark + options
            return cls(uri, database.parent, root, named)
        if uri.startswith("file:") or ("://" not in uri and uri != "databricks"):
            raise CnnjaxError(
                f"the tracking URI '{uri}' is a folder, which MLflow no longer accepts: "
                "give sqlite:///FILE.db or a server's address"
            )
        return cls(uri, root, root, named)

    @property
    def database(self) -> Path | None:
        if not self.uri.startswith(SQLITE):
            return None
        return Path(unquote(self.uri.removeprefix(SQLITE).partition("?")[0]))

    @property
    def portable_name(self) -> str:
        """As `tracking.uri` takes it, and the same after the project's folder has moved."""
        if self.database and self.database.is_relative_to(root := self.root.resolve()):
            return SQLITE + self.database.relative_to(root).as_posix()
        return str(self)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://", "databricks"))

    @property
    def is_new(self) -> bool:
        """True if it is known, without asking MLflow, that the store holds nothing."""
        return bool(self.database and not (self.database.exists() and self.database.stat().st_size))

    def check_experiment(self, name: str) -> None:
        if self.uri.startswith("databricks") and not name.startswith("/"):
            raise CnnjaxError(
                f"Databricks names experiments by path: give tracking.experiment=/Users/YOU/{name}"
            )

    def __str__(self) -> str:
        return redact(self.uri)
