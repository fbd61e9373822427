"""How much SQL one step may hold."""

MAX_CHARACTERS = 1_000_000
MAX_FILE_BYTES = 4 * MAX_CHARACTERS + 4  # UTF-32 and its byte order mark
MAX_DEPTH = 100
MAX_STATEMENTS = 1_000
