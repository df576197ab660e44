#include "formats/plan/checkpoint.h"
#include "test/fuzz/support/fuzz.h"

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    dpt_checkpoint checkpoint;
    DPT_TRY(dpt_checkpoint_parse(arena, fuzz_seal(input), &checkpoint));
    for (const dpt_array *state = checkpoint.states; state != checkpoint.states + checkpoint.state_count; state++)
        fuzz_touch(state->data, dpt_size_bytes(state->type, &state->shape));
    return DPT_OK;
}
