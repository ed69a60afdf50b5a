"""How large a candidate may be. docs/candidates.md states these."""

SOURCE_BYTES = 1024 * 1024
PLAN_BYTES = 256 * 1024  # room to name the 4,095 pointers that CUDA lets a kernel have
DOTS_IN_A_LINE = 100  # TOML's reader takes memory with the square of a dotted key's parts
AXES = 32
LAUNCHES = 256
REPEATS = 16_384  # launches in one call, with each repeat of a loop counted
UNROLLED_CHARACTERS = 1_000_000  # of the expressions that loops evaluate again and again
TUNING_POINTS = 1_000_000
EXPRESSION_LENGTH = 1000
EXPRESSION_DEPTH = 32
FORMULA_DEPTH = 100  # of an expression with the shapes that it reads written out
LOWERING_STEPS = 500_000  # for all of a plan's expressions: each part, and each item it may pick
INTEGER_BITS = 128
COMPILE_SECONDS = 60
