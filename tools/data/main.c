/* dpt-data: builds an LMDB from arrays or image files. */
#include "tools/data/data.h"

#include "support/clock.h"
#include "support/random.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

enum { TRAIN, TEST, SPLITS };
enum { MAX_SIDE = 8192 };

typedef struct job {
    const char *paths[SPLITS], *format, *resize, *root_folder, *mean_path;
    bool grey, shuffle, no_shuffle, overwrite;
    double test_fraction;
    int64_t seed;
    dpt_record_style style;

    dpt_inputs inputs;
    dpt_database *databases[SPLITS];
    int64_t test_count, written[SPLITS], skipped;
    dpt_mean mean;
    double next_report;
    bool report_open; /* the terminal's last line is a progress line */
} job;

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

static dpt_status parse_flags(dpt_arena *arena, int argc, char **argv, job *j, dpt_strings *out_operands,
                              bool *out_done)
{
    const dpt_flag flags[] = {
        {"-o --output", "DB", "the LMDB to write", .text = &j->paths[TRAIN]},
        {"--overwrite", NULL, "replace an LMDB that is there", .on = &j->overwrite},
        {"--format", "caffe2|caffe", "TensorProtos records (the default), or Datums", .text = &j->format},
        {"--root-folder", "DIR", "the folder that a list's paths start from", .text = &j->root_folder},
        {"--resize", "N|HxW", "make the shorter side N, or the image H by W", .text = &j->resize},
        {"--grey --gray", NULL, "store one channel; image files are otherwise stored in colour", .on = &j->grey},
        {"--channels-first", NULL, "for Datums: samples of an array are CxHxW, whatever their shape suggests",
         .on = &j->style.channels_first},
        {"--raw", NULL, "store pixels, not image files: larger, and quicker to read", .on = &j->style.raw},
        {"--shuffle", NULL, "store in a random order; the default for image files", .on = &j->shuffle},
        {"--no-shuffle", NULL, "keep the order; the default for arrays", .on = &j->no_shuffle},
        {"--seed", "N", "of the order and the test split", .integer = &j->seed},
        {"--test-output", "DB", "set some samples aside, in this LMDB", .text = &j->paths[TEST]},
        {"--test-fraction", "X", "how many (default 0.1)", .number = &j->test_fraction},
        {"--mean-file", "FILE", "write the mean of the training images, as a Caffe BlobProto", .text = &j->mean_path},
    };
    const dpt_command command = {
        "dpt-data",
        "FOLDER | LIST | IMAGES LABELS -o DB [flags]",
        "Builds an LMDB from a folder with a subfolder of images for each class, from a list with lines of\n"
        "\"path label\", or from two arrays (IDX or .npy, gzipped or not).",
        "  dpt-data train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz -o train_lmdb\n"
        "  dpt-data photos -o train_lmdb --test-output test_lmdb --resize 256 --mean-file mean.binaryproto\n",
        {{flags, DPT_COUNT(flags)}},
    };
    return dpt_flags_parse(arena, &command, (size_t)argc - 1, (const char *const *)argv + 1, out_operands, out_done);
}

static dpt_status parse_resize(const char *text, Dpt__Transform *transform)
{
    char *end;
    long first = strtol(text, &end, 10), second = first;
    bool both = *end == 'x';
    if (both)
        second = strtol(end + 1, &end, 10);
    if (*end || first < 1 || second < 1 || first > MAX_SIDE || second > MAX_SIDE)
        return dpt_usage_error("--resize: expected N or HxW, from 1 to %d, found '%s'", MAX_SIDE, text);
    transform->shorter_side = both ? 0 : (uint32_t)first;
    transform->height = both ? (uint32_t)first : 0;
    transform->width = both ? (uint32_t)second : 0;
    return DPT_OK;
}

static dpt_status check_flags(job *j)
{
    if (!j->paths[TRAIN] || !*j->paths[TRAIN])
        return dpt_usage_error("name the database to write with -o DB");
    if (j->shuffle && j->no_shuffle)
        return dpt_usage_error("give only one of --shuffle and --no-shuffle");
    if (j->test_fraction >= 0 && !j->paths[TEST])
        return dpt_usage_error("--test-fraction needs --test-output DB");
    if (j->test_fraction == 0 || j->test_fraction >= 1)
        return dpt_usage_error("--test-fraction: expected more than 0 and less than 1, found %g", j->test_fraction);
    if (j->paths[TEST] && (!*j->paths[TEST] || dpt_equal(j->paths[TEST], j->paths[TRAIN])))
        return dpt_usage_error("--test-output must name another database than -o");
    return j->resize ? parse_resize(j->resize, &j->style.transform) : DPT_OK;
}

static dpt_status prepare(job *j, dpt_strings operands)
{
    DPT_TRY(check_flags(j));
    DPT_TRY(dpt_inputs_open(operands, j->root_folder, &j->inputs));
    bool files = j->inputs.files.count > 0;
    j->shuffle |= files && !j->no_shuffle;
    j->style.datum = dpt_equal(j->format, "caffe");
    if (j->style.channels_first && (files || !j->style.datum))
        return dpt_usage_error("--channels-first is for arrays, with --format caffe");
    j->style.keep_pixels = j->mean_path != NULL;
    j->style.transform.channels = j->grey ? 1 : files ? 3 : 0;
    if (j->paths[TEST])
        j->test_count = llround(fmax(1, (j->test_fraction < 0 ? 0.1 : j->test_fraction) * (double)j->inputs.count));
    signal(SIGINT, on_signal);
    signal(SIGTERM, on_signal);
    signal(SIGXFSZ, SIG_IGN);
    for (int split = TRAIN; split < SPLITS && j->paths[split]; split++)
        DPT_TRY(dpt_database_create(j->paths[split], j->overwrite, &j->databases[split]));
    return j->mean_path ? dpt_writer_check(j->mean_path) : DPT_OK;
}

static void close_report(job *j)
{
    if (j->report_open)
        fputs("\r\033[K", stderr);
    j->report_open = false;
}

static void report_progress(job *j, int64_t done, double started)
{
    double now = dpt_now(), seconds = now - started;
    if (seconds < j->next_report)
        return;
    close_report(j);
    j->report_open = isatty(STDERR_FILENO);
    j->next_report = seconds + (j->report_open ? 0.2 : 10);
    fprintf(stderr, "%s of %s samples, %s left%s", dpt_number_text(done).text, dpt_number_text(j->inputs.count).text,
            dpt_seconds_text(seconds * (double)(j->inputs.count - done) / (double)done).text,
            j->report_open ? "" : "\n");
}

static int64_t permuted(const job *j, uint64_t use, int64_t index)
{
    uint64_t key = dpt_random_bits((uint64_t)j->seed, use);
    return (int64_t)dpt_random_permute(key, (uint64_t)index, (uint64_t)j->inputs.count);
}

/* ENCODING tells how encoding sample INDEX went. An image file that cannot be read is named and left out. */
static dpt_status store(job *j, int64_t index, dpt_status encoding, const dpt_encoded *encoded)
{
    if (encoding && j->inputs.files.count) {
        close_report(j);
        dpt_say("%s: warning: left out: %s", encoding->place, encoding->message);
        dpt_status_free(encoding);
        j->skipped++;
        return DPT_OK;
    }
    DPT_TRY(encoding);
    int split = j->test_count && permuted(j, TEST, index) < j->test_count ? TEST : TRAIN;
    if (j->mean_path && split == TRAIN)
        dpt_mean_add(&j->mean, &encoded->pixels);
    /* As Caffe does, the key carries the file's name, which then shows in any message about the record. */
    const char *name = j->inputs.files.count ? basename(j->inputs.files.items[index].path) : "";
    char key[320];
    snprintf(key, sizeof key, "%010" PRId64 "%s%s", j->written[split]++, *name ? "_" : "", name);
    return dpt_database_append(j->databases[split], key, encoded->record);
}

/* Image files are decoded on all cores, and stored in order. */
static dpt_status convert(job *j)
{
    dpt_status status = DPT_OK;
    _Atomic bool failed = false;
    double started = dpt_now();
#pragma omp parallel if (j->inputs.files.count)
    {
        dpt_image_scratch scratch = {0};
#pragma omp for ordered schedule(dynamic)
        for (int64_t at = 0; at < j->inputs.count; at++) {
            if (failed || stop_signal)
                continue;
            int64_t index = j->shuffle ? permuted(j, TRAIN, at) : at;
            dpt_arena arena = {0};
            dpt_encoded encoded;
            dpt_status encoding = dpt_encode_sample(&arena, &scratch, &j->inputs, &j->style, index, &encoded);
#pragma omp ordered
            {
                status = status ? dpt_status_first(status, encoding) : store(j, index, encoding, &encoded);
                failed = status != DPT_OK;
                report_progress(j, at + 1, started);
            }
            dpt_arena_free(&arena);
        }
        dpt_image_scratch_free(&scratch);
    }
    close_report(j);
    if (!status && stop_signal) {
        status = dpt_error("interrupted; nothing was written");
        status->exit_code = 128 + stop_signal;
    }
    return status;
}

/* An array does not say which of its axes holds the channels. */
static void tell_axes(const job *j)
{
    dpt_array row = {.shape = j->inputs.images.array.row_shape};
    dpt_image image;
    if (row.shape.rank != 3)
        return;
    dpt_status_free(dpt_image_of_row(&j->style, &row, &image));
    if (!dpt_shape_equal(&row.shape, &DPT_SHAPE(image.channels, image.height, image.width)))
        printf("axes: as images, samples of %s are height x width x channels%s\n", dpt_shape_text(&row.shape).text,
               j->style.datum ? "; if they are not, give --channels-first" : "");
}

static void summarize(const job *j)
{
    for (int split = TRAIN; split < SPLITS && j->paths[split]; split++)
        printf("%s: %s %s record%s, %s\n", j->paths[split], dpt_number_text(j->written[split]).text,
               j->style.datum ? "Datum" : "TensorProtos", dpt_plural(j->written[split]),
               j->shuffle ? "shuffled" : "in order");
    tell_axes(j);
    if (j->inputs.classes.count)
        printf("classes: %zu, named in its classes.txt\n", j->inputs.classes.count);
    if (j->mean_path)
        printf("%s: the mean of each %s\n", j->mean_path, j->mean.height * j->mean.width > 1 ? "pixel" : "channel");
    if (j->skipped)
        printf("left out: %s file%s that could not be read\n", dpt_number_text(j->skipped).text,
               dpt_plural(j->skipped));
}

static dpt_status finish(job *j)
{
    if (j->skipped == j->inputs.count)
        return dpt_error("no image could be read%s",
                         j->inputs.classes.count ? "" : "; does the list need --root-folder?");
    for (int split = TRAIN; split < SPLITS && j->paths[split]; split++) {
        if (!j->written[split])
            return dpt_error("no samples are left for %s; change --test-fraction", j->paths[split]);
        DPT_TRY(dpt_database_finish(j->databases[split], j->inputs.classes));
    }
    if (j->mean_path)
        DPT_TRY(dpt_mean_write(&j->mean, j->mean_path));
    for (int split = TRAIN; split < SPLITS && j->paths[split]; split++)
        DPT_TRY(dpt_database_publish(j->databases[split]));
    summarize(j);
    return DPT_OK;
}

static dpt_status run(job *j, dpt_strings operands)
{
    DPT_TRY(prepare(j, operands));
    DPT_TRY(convert(j));
    return finish(j);
}

int main(int argc, char **argv)
{
    dpt_arena arena = {0};
    dpt_strings operands = {0};
    bool done = false;
    job j = {.format = "caffe2", .test_fraction = -1, .style.transform = DPT__TRANSFORM__INIT, .next_report = 1};
    dpt_status status = parse_flags(&arena, argc, argv, &j, &operands, &done);
    if (!status && !done)
        status = run(&j, operands);
    dpt_database_destroy(j.databases[TRAIN]);
    dpt_database_destroy(j.databases[TEST]);
    dpt_inputs_close(&j.inputs);
    free(j.mean.sums);
    dpt_arena_free(&arena);
    return dpt_status_report(status, "dpt-data");
}
