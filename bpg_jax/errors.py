"""The one exception that callers are expected to catch."""


class UserError(ValueError):
    """Something the user can put right. The message names the place, the cause and the remedy."""


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("RESOURCE_EXHAUSTED", "Out of memory", "bad_alloc")  # XLA's, in several types.
    is_said = not isinstance(error, UserError) and any(sign in str(error) for sign in signs)
    return is_said or isinstance(error, MemoryError)
