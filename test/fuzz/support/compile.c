#include "compiler/export_plan.h"
#include "formats/protobuf/wire.h"
#include "passes/pipeline.h"
#include "test/fuzz/support/fuzz.h"
#include "tools/compile/flags.h"
#include "tools/report/report.h"

enum { FLAGS = 1, NET, INIT, INPUT };

static dpt_strings words_of(dpt_arena *arena, dpt_bytes input)
{
    static const char *const flags[] = {
        "--devices=2",    "--shards=2",       "--sync-bn",   "--forward-only",   "-O0",
        "--accumulate=2", "--test-data=lmdb", "--freeze-bn", "--optimizer=adam", "--batch-size=12"};
    dpt_strings words = {0};
    DPT_PUSH(arena, words, "--emit=text");
    for (dpt_wire_field field; dpt_wire_next(&input, &field);) {
        for (size_t i = 0; field.number == FLAGS && i < DPT_COUNT(flags); i++)
            if (field.varint >> i & 1)
                DPT_PUSH(arena, words, flags[i]);
        if (field.number == NET)
            DPT_PUSH(arena, words, fuzz_file(0, field.payload));
        else if (field.number == INIT)
            DPT_PUSH(arena, words, dpt_arena_format(arena, "--init=%s", fuzz_file(1, field.payload)));
        else if (field.number == INPUT)
            DPT_PUSH(arena, words,
                     dpt_arena_format(arena, "--input=%s",
                                      (char *)memcpy(dpt_arena_alloc(arena, field.payload.size + 1, 1),
                                                     field.payload.data, field.payload.size)));
    }
    return words;
}

dpt_status fuzz_compile(dpt_arena *arena, dpt_bytes input)
{
    dpt_strings words = words_of(arena, input);
    dpt_compile_command command;
    DPT_TRY(dpt_compile_flags_parse(arena, words.count, words.items, &command));
    dpt_model *model = dpt_model_create(&command.options);
    dpt_status status = dpt_compile(model, NULL);
    if (!status)
        dpt_report_summary(stdout, dpt_export_plan(arena, model));
    dpt_model_destroy(model);
    /* The verifier's complaint is a finding too. */
    if (status && status->place && dpt_starts_with(status->place, "a bug in dpt")) {
        dpt_status_report(status, "fuzz");
        __builtin_trap();
    }
    return status;
}
