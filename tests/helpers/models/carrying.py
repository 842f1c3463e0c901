"""Small models whose outputs can be carried to their inputs."""

from helpers.models.onnx_nets import onnx_text

CARRY_CACHE = "present.*=past.*"

RUNNING_SUM = """g (float[n,2] x, float[n,2] state) => (float[n,2] y, float[n,2] next) {
    next = Add(x, state)
    y = Neg(next)
}"""


def decoder(sequence="sequence", total="total", present="total", positions=40):
    """It sums its cache under its mask, and adds a value for each position.

    So it refuses a mask of the wrong length, and a position past its table. The arguments are the
    names that it declares for its dimensions.
    """
    table = ", ".join(str(n * n) for n in range(positions))
    cache = f"float[batch,1,{present},1]"
    return onnx_text(f"""g (
        int64[batch,{sequence}] ids, float[batch,1,past,1] "past.key",
        int64[batch,{total}] attention_mask, int64[batch,{sequence}] position_ids,
        float[batch,1,past,1] "past.value"
    ) => ({cache} "present.key", float[batch,?] y, {cache} "present.value")
    <float[{positions}] table = {{{table}}}, int64[2] axes = {{1, 3}}> {{
        tokens = Cast<to=1>(ids)
        new = Unsqueeze(tokens, axes)
        "present.key" = Concat<axis=2>("past.key", new)
        "present.value" = Concat<axis=2>("past.value", new)
        both = Add("present.key", "present.value")
        mask = Cast<to=1>(attention_mask)
        rows = Unsqueeze(mask, axes)
        row = Transpose<perm=[0,1,3,2]>(rows)
        product = MatMul(row, both)
        sum = Squeeze(product, axes)
        place = Gather(table, position_ids)
        y = Add(sum, place)
    }}""")
