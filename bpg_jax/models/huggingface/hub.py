"""Finding a Hugging Face model's files: in a folder, or on the hub as OWNER/MODEL[@REVISION]."""

import errno
import functools
import re
from typing import Any, NamedTuple

from bpg_jax.data.tokens.chat_tokenizer import FILES
from bpg_jax.errors import UserError
from bpg_jax.files import Path, PathLike, as_path
from bpg_jax.terminal import log

ABOUT, SEEN, CARD = "bpg_jax.json", "seen.json", "README.md"  # What `export` adds to a folder.
PAPERS = ("LICEN[CS]E*", "NOTICE*", "USE_POLICY*", "COPYING*")

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)
_LOGIN = "run `hf auth login`"
# By the name of the error's class, or of one of its bases.
_CAUSES = {
    "GatedRepoError": f"the model is gated. Accept its terms on its page, and {_LOGIN}",
    "RevisionNotFoundError": "the hub has no such revision of it. Check what follows the @",
    "RepositoryNotFoundError": f"the hub has no such model. Check the name, or {_LOGIN}",
    "OfflineModeIsEnabled": "HF_HUB_OFFLINE is set, and it has not been downloaded. Unset that",
}


class Location(NamedTuple):
    """`folder` has the small files, so that an unsupported model is refused before a download."""

    folder: Path
    name: str  # An absolute path, or a name on the hub,
    revision: str | None  # and then its commit.

    @property
    def public_name(self) -> str:
        """Without the path that leads to it."""
        return self.name if self.revision else self.folder.name

    def with_papers(self) -> Path:
        if self.revision:
            _fetch_papers(self.name, self.revision)
        return self.folder

    def with_weights(self) -> Path:
        if self.revision is None:
            return self.folder
        return _download(
            self.name, self.revision, "model*.safetensors", "model.safetensors.index.json"
        )


def locate(name: PathLike) -> Location:
    if (folder := as_path(name)).exists():
        return Location(folder, str(folder), None)
    # "runs/modle" is a slip, not a name to send to the hub, wherever runs/ is a folder.
    if not (parts := _HUB_NAME.fullmatch(str(name))) or as_path(parts[1]).parent.exists():
        raise UserError(
            f"There is no model folder {name}. Check the path. A name on the Hugging "
            "Face hub has the form OWNER/MODEL, where OWNER is not a folder here."
        )
    folder = _download(parts[1], parts[2], *FILES, ABOUT, SEEN)
    return Location(folder, parts[1], folder.name)


@functools.cache
def _fetch_papers(name: str, revision: str) -> None:
    """Training is not thrown away for want of them."""
    try:
        _download(name, revision, CARD, *PAPERS)
    except UserError:
        log.warning(f"The hub did not give the licence of {name}. Add it before you share a model.")


def _download(name: str, revision: str | None, *patterns: str) -> Path:
    import huggingface_hub.utils  # Here, so that a model on disk does not wait for an HTTP library.

    class LateBar(huggingface_hub.utils.tqdm):
        """Files that are already here show none."""

        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords | {"delay": 2})

    try:
        # The commit is the one that serves config.json, as in transformers. A mirror's API may
        # name a later one, which it does not hold.
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
        found = huggingface_hub.snapshot_download(
            name,
            revision=as_path(str(config)).parent.name,
            allow_patterns=list(patterns),
            tqdm_class=LateBar,
        )
    except Exception as error:  # Its errors share no base class, and vary with its version.
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise UserError(f"{name} is not a folder, and {_cause(error)}.") from None
    return as_path(str(found))


def _cause(error: BaseException) -> str:
    """The hub's client wraps what went wrong in an error about its cache."""
    chain = [error, *filter(None, [error.__cause__])]
    for kind in (base.__name__ for link in chain for base in type(link).__mro__):
        if kind in _CAUSES:
            return _CAUSES[kind]
    said = f"{type(chain[-1]).__name__}: {' '.join(str(chain[-1]).split())[:200]}"
    return f"the Hugging Face hub gave no model ({said}). Check the name and the network"
