#include "support/flags.h"

#include "support/map.h"
#include "support/text.h"
#include "support/version.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { HELP_COLUMN = 30, HELP_WIDTH = 100 };

static void print_wrapped(const char *text, int column)
{
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column >= HELP_COLUMN && column + length >= HELP_WIDTH)
            column = printf("\n%*s", HELP_COLUMN - 1, "") - 1;
        column += printf(" %.*s", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

static void print_flag(const dpt_flag *flag)
{
    if (!flag->names) {
        printf("\n%s:\n", flag->help);
        return;
    }
    int column = printf("  %.*s%s%s", (int)strcspn(flag->names, " "), flag->names, flag->value ? " " : "",
                        flag->value ? flag->value : "");
    if (column >= HELP_COLUMN - 1)
        column = printf("\n") - 1;
    printf("%*s", HELP_COLUMN - 1 - column, "");
    print_wrapped(flag->help, HELP_COLUMN - 1);
}

static void print_help(const dpt_command *command)
{
    printf("Usage: %s %s\n\n%s\n", command->name, command->usage, command->about);
    for (size_t t = 0; t < DPT_COUNT(command->tables); t++)
        for (size_t i = 0; i < command->tables[t].count && !command->tables[t].is_unlisted; i++)
            print_flag(&command->tables[t].items[i]);
    print_flag(&(dpt_flag){.help = "Other"});
    print_flag(&(dpt_flag){.names = "--help", .help = "print this help"});
    print_flag(&(dpt_flag){.names = "--version", .help = "print the version"});
    printf("\nExamples:\n%s\n", command->examples);
}

static dpt_status find(dpt_arena *arena, const dpt_command *command, const char *name, const dpt_flag **out_flag)
{
    dpt_guess guess = {.typed = name};
    for (size_t t = 0; t < DPT_COUNT(command->tables); t++) {
        for (size_t i = 0; i < command->tables[t].count; i++) {
            const dpt_flag *flag = &command->tables[t].items[i];
            if (!flag->names)
                continue;
            if (dpt_has_word(flag->names, name)) {
                *out_flag = flag;
                return DPT_OK;
            }
            dpt_guess_offer(&guess, dpt_arena_format(arena, "%.*s", (int)strcspn(flag->names, " "), flag->names));
        }
    }
    if (guess.best)
        return dpt_usage_error("unknown flag %s; did you mean %s?", name, guess.best);
    return dpt_usage_error("unknown flag %s; see %s --help", name, command->name);
}

static bool is_choice(dpt_arena *arena, const char *choices, const char *value)
{
    return !strchr(value, '|') &&
           strstr(dpt_arena_format(arena, "|%s|", choices), dpt_arena_format(arena, "|%s|", value));
}

static dpt_status store(dpt_arena *arena, const dpt_flag *flag, const char *name, const char *value)
{
    char *end;
    errno = 0;
    if (flag->integer) {
        *flag->integer = strtoll(value, &end, 10);
        if (errno || end == value || *end || *flag->integer < flag->at_least)
            return dpt_usage_error("expected a whole number of at least %" PRId64 " for %s, found '%s'", flag->at_least,
                                   name, value);
    } else if (flag->number) {
        *flag->number = strtod(value, &end);
        if (end == value || *end || !isfinite(*flag->number) || *flag->number < (double)flag->at_least)
            return dpt_usage_error("expected a number of at least %" PRId64 " for %s, found '%s'", flag->at_least, name,
                                   value);
    } else if (flag->list) {
        DPT_PUSH(arena, *flag->list, value);
    } else {
        bool lists_choices = strchr(flag->value, '|') && flag->value[0] >= 'a';
        if (!*value || (lists_choices && !is_choice(arena, flag->value, value)))
            return dpt_usage_error("expected %s for %s, found '%s'", flag->value, name, value);
        *flag->text = value;
    }
    return DPT_OK;
}

/* GIVEN has the value that each flag had last. */
static void warn_if_repeated(dpt_arena *arena, dpt_map *given, const dpt_flag *flag, const char *name,
                             const char *value)
{
    const char *earlier = dpt_map_get(given, flag->names);
    if (earlier && !flag->list && !dpt_equal(earlier, value))
        dpt_say("warning: %s takes one value, so '%s' replaces '%s'", name, value, earlier);
    dpt_map_set(arena, given, flag->names, (void *)value);
}

dpt_status dpt_flags_parse(dpt_arena *arena, const dpt_command *command, size_t count, const char *const *words,
                           dpt_strings *out_operands, bool *out_done)
{
    *out_done = false;
    bool flags_ended = false;
    dpt_map given = {0};
    for (size_t i = 0; i < count; i++) {
        const char *word = words[i];
        if (flags_ended || word[0] != '-' || !word[1]) {
            DPT_PUSH(arena, *out_operands, word);
            continue;
        }
        if ((flags_ended = dpt_equal(word, "--")))
            continue;
        if ((*out_done = dpt_has_word("--help -h --version", word))) {
            if (dpt_equal(word, "--version"))
                printf("%s %s\n", command->name, DPT_VERSION);
            else
                print_help(command);
            return DPT_OK;
        }
        size_t length = strcspn(word, "=");
        char *name = dpt_arena_format(arena, "%.*s", (int)length, word);
        for (char *at = name; (at = strchr(at, '_'));)
            *at = '-';
        const dpt_flag *flag = NULL;
        DPT_TRY(find(arena, command, name, &flag));
        if (flag->on && word[length])
            return dpt_usage_error("%s takes no value", name);
        if (flag->on) {
            *flag->on = true;
            continue;
        }
        if (!word[length] && i + 1 == count)
            return dpt_usage_error("expected %s after %s", flag->value, name);
        const char *value = word[length] ? word + length + 1 : words[++i];
        DPT_TRY(store(arena, flag, name, value));
        if (!command->is_quiet)
            warn_if_repeated(arena, &given, flag, name, value);
    }
    return DPT_OK;
}

dpt_status dpt_flags_split(dpt_arena *arena, const char *flag, const char *form, const char *value, bool first,
                           const char **out_name, const char **out_rest)
{
    const char *sign = first ? strchr(value, '=') : strrchr(value, '=');
    if (!sign || sign == value || !sign[1])
        return dpt_usage_error("expected %s for %s, found '%s'", form, flag, value);
    *out_name = dpt_arena_format(arena, "%.*s", (int)(sign - value), value);
    *out_rest = sign + 1;
    return DPT_OK;
}
