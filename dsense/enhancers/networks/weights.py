"""Finding or downloading the networks' published weights, and checking their SHA-256."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dsense.errors import DsenseError

HOST = "https://raw.githubusercontent.com"
FOLDER_VARIABLE = "DSENSE_MODELS"


@dataclass(frozen=True)
class Weights:
    """The file `path` at one commit of a GitHub repository."""

    network: str
    repository: str
    commit: str
    path: str
    sha256: str

    def is_at_hand(self, folder: str | None) -> bool:
        """Whether `fetch` would find the file without a download."""
        import pooch

        root = Path(folder) if folder else pooch.os_cache("dsense")
        path = root / self.network / PurePosixPath(self.path).name
        return path.is_file() and pooch.file_hash(str(path)) == self.sha256

    def fetch(self, folder: str | None) -> Path:
        """Return the file in `folder`. With no folder, download it once to the user's cache."""
        import pooch  # slow to import, and most pipelines have no network

        name = PurePosixPath(self.path).name
        url = f"{HOST}/{self.repository}/{self.commit}/{self.path}"
        if folder:
            path = Path(folder, self.network, name)
            if not self.is_at_hand(folder):
                raise DsenseError(
                    f"{path}: missing, or not the pinned file. Save {url} there, or unset "
                    f"{FOLDER_VARIABLE} to have it downloaded."
                )
            return path
        try:
            cache = pooch.os_cache("dsense") / self.network
            return Path(pooch.retrieve(url, f"sha256:{self.sha256}", name, cache))
        except (OSError, ValueError) as error:
            raise DsenseError(
                f"{url}: cannot be downloaded ({error}). Save it as FOLDER/{self.network}/{name} "
                f"and set {FOLDER_VARIABLE} to FOLDER."
            ) from None
