// A checkpoint reads back as it was written, one of format version 1 still reads, and any damage is noticed.
// RUN: %build/test/runtime/checkpoint_file %t %root/test/released/Inputs/version1.checkpoint
#include "formats/plan/checkpoint.h"
#include "test/support/check.h"

static const float weights[] = {1, -2, 3.5f, 0, 1e-30f, 6};
static const int64_t counter = 1200;
static const dpt_array states[] = {{"fc_w", DPT_FLOAT, {2, {2, 3}}, weights}, {"iter", DPT_INT64, {0}, &counter}};
static const dpt_checkpoint sample = {1200, UINT64_MAX - 1, 64, 2, 60000, true, states, DPT_COUNT(states)};

static void check_holds_sample(dpt_arena *arena, dpt_bytes bytes)
{
    dpt_checkpoint read;
    CHECK_OK(dpt_checkpoint_parse(arena, bytes, &read));
    CHECK(read.iteration == sample.iteration && read.seed == sample.seed && read.shuffle);
    CHECK(read.batch == sample.batch && read.accumulate == sample.accumulate && read.samples == sample.samples);
    CHECK(read.state_count == sample.state_count);
    for (size_t i = 0; i < read.state_count; i++) {
        const dpt_array *found = &read.states[i], *wanted = &states[i];
        CHECK(dpt_equal(found->name, wanted->name) && found->type == wanted->type);
        CHECK(dpt_shape_equal(&found->shape, &wanted->shape));
        CHECK(memcmp(found->data, wanted->data, dpt_size_bytes(wanted->type, &wanted->shape)) == 0);
    }
}

static void check_damage_is_noticed(dpt_arena *arena, dpt_bytes whole)
{
    dpt_checkpoint read;
    for (size_t at = 0; at < whole.size; at++) {
        uint8_t *copy = dpt_arena_copy(arena, whole.data, whole.size);
        CHECK_FAILS(dpt_checkpoint_parse(arena, (dpt_bytes){copy, at}, &read), "checkpoint");
        copy[at] ^= 0x10;
        CHECK_FAILS(dpt_checkpoint_parse(arena, (dpt_bytes){copy, whole.size}, &read), "checkpoint");
    }
}

static void check_refused(dpt_arena *arena, const char *path, dpt_checkpoint checkpoint, const char *words)
{
    dpt_bytes bytes;
    CHECK_OK(dpt_checkpoint_write(path, &checkpoint, NULL));
    CHECK_OK(dpt_file_map(path, &bytes));
    CHECK_FAILS(dpt_checkpoint_parse(arena, bytes, &checkpoint), words);
    dpt_file_unmap(&bytes);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    dpt_arena arena = {0};
    CHECK_OK(dpt_checkpoint_write(argv[1], &sample, NULL));
    for (int i = 1; i < argc; i++) {
        dpt_bytes bytes;
        CHECK_OK(dpt_file_map(argv[i], &bytes));
        check_holds_sample(&arena, bytes);
        check_damage_is_noticed(&arena, bytes);
        dpt_file_unmap(&bytes);
    }
    dpt_checkpoint bad = sample;
    bad.states = (dpt_array[]){states[0], states[0]};
    check_refused(&arena, argv[1], bad, "holds 'fc_w' twice");
    bad.states = (dpt_array[]){states[0], {"mutex", DPT_HANDLE}};
    check_refused(&arena, argv[1], bad, "state 'mutex': error: it has no valid type");
    bad.iteration = -1;
    check_refused(&arena, argv[1], bad, "malformed");
    dpt_arena_free(&arena);
    return 0;
}
