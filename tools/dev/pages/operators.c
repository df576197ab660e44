/* Prints docs/operators.md from the compiler's tables. `make operators` writes it, and a test fails if it is stale. */
#include "compiler/caffe/net.h"
#include "compiler/caffe2/importer.h"

#include <stdio.h>
#include <stdlib.h>

/* The arguments that a row accepts, and that its rule then refuses at any other value: see dpt_expect_default. */
static const struct {
    const char *ops, *arguments;
    int value;
} fixed[] = {
    {"FC", "axis_w", 1},
    {"ConvTranspose", "legacy_pad", 0},
    {"SpatialBN", "num_batches", 1},
    {"Concat Split", "add_axis", 0},
    {"SigmoidCrossEntropyWithLogits", "log_D_trick unjoined_lr_loss", 0},
    {"Adagrad", "weight_decay", 0},
    {"CreateDB", "num_shards", 1},
    {"ImageInput", "color_jitter color_lighting scale_jitter_type label_type", 0},
};

static void print_names(const dpt_op_info *info)
{
    printf("%s", info->name);
    for (const char *at = info->aliases; at && *at; at += strspn(at, " ")) {
        int length = (int)strcspn(at, " ");
        printf(", %.*s", length, at);
        at += length;
    }
}

static void print_arguments(const dpt_op_info *info)
{
    for (const char *at = info->attrs; *at; at += strspn(at, " ")) {
        char *name = dpt_format("%.*s", (int)strcspn(at, ":"), at);
        printf(" `%s", name);
        for (size_t i = 0; i < DPT_COUNT(fixed); i++)
            if (dpt_has_word(fixed[i].ops, info->name) && dpt_has_word(fixed[i].arguments, name))
                printf("=%d", fixed[i].value);
        printf("`");
        free(name);
        at += strcspn(at, " ");
    }
}

static void print_gradient(const dpt_op_info *info)
{
    printf(" %s |", info->flags & DPT_NO_GRADIENT              ? "stops here"
                    : info->gradient.op || info->gradient.rule ? "yes"
                                                               : "no");
    for (const dpt_op_info *other = dpt_ops; other < dpt_ops + DPT_OP_COUNT; other++) {
        if (&dpt_ops[other->forward] == info && !(other->flags & DPT_IS_INTERNAL)) {
            printf(" ");
            print_names(other);
        }
    }
    char *compound = dpt_format("%sGradient", info->name);
    if (dpt_has_word(dpt_caffe2_compound_ops, compound))
        printf(" %s", compound);
    free(compound);
    printf(" |");
}

static void print_row(const dpt_op_info *info, bool with_gradient)
{
    printf("| ");
    print_names(info);
    printf(" |");
    print_arguments(info);
    printf(" |");
    if (with_gradient)
        print_gradient(info);
    printf("\n");
}

static int by_name(const void *a, const void *b)
{
    return strcasecmp((*(const dpt_op_info *const *)a)->name, (*(const dpt_op_info *const *)b)->name);
}

/* KIND is DPT_IS_OPTIMIZER, DPT_IS_FILL, or 0 for all the rest. */
static void print_ops(unsigned kind)
{
    const dpt_op_info *rows[DPT_OP_COUNT];
    size_t count = 0;
    for (const dpt_op_info *info = dpt_ops + 1; info < dpt_ops + DPT_OP_COUNT; info++)
        if (!info->forward && (info->flags & (DPT_IS_INTERNAL | DPT_IS_OPTIMIZER | DPT_IS_FILL)) == kind)
            rows[count++] = info;
    qsort(rows, count, sizeof *rows, by_name);
    puts(kind ? "| Op | Arguments |\n|---|---|"
              : "| Op | Arguments | Gradient rule | Gradient op |\n|---|---|---|---|");
    for (size_t i = 0; i < count; i++)
        print_row(rows[i], !kind);
}

static void print_range(size_t least, size_t most)
{
    if (most == DPT_CAFFE_ANY)
        printf(" %zu or more |", least);
    else if (least < most)
        printf(" %zu to %zu |", least, most);
    else
        printf(" %zu |", least);
}

static void print_layers(void)
{
    puts("| Type | Bottoms | Tops | Loss |\n|---|---|---|---|");
    const dpt_caffe_type *type;
    for (size_t i = 0; (type = dpt_caffe_type_at(i)); i++) {
        printf("| %s |", type->name);
        print_range(type->least_bottoms, type->most_bottoms);
        print_range(type->least_tops, type->most_tops);
        puts(type->is_loss ? " yes |" : " |");
    }
}

int main(void)
{
    puts("# Operators and layers\n\n"
         "`make operators` writes this page from the compiler's tables; do not edit it.\n\n"
         "## Caffe2 ops\n\n"
         "An argument that is not listed is refused, unless it only chooses an implementation, as `use_cudnn` does.\n"
         "`order` may be NCHW or NHWC. `name=0` means that only this value is implemented. A few arguments, such as\n"
         "`relu`, `caffe` and `spatial`, are dpt's own; [compiler/ops/ops.c](../compiler/ops/ops.c) explains them.\n\n"
         "dpt can differentiate a net through each op that has a gradient rule. A net that brings its own backward "
         "pass\n"
         "may also use the gradient ops, which take their forward op's arguments. With an op that is not listed, such "
         "a\n"
         "net can be inspected, but `dpt-run` refuses its plan.\n");
    print_ops(0);
    puts("\n### Updates\n");
    print_ops(DPT_IS_OPTIMIZER);
    puts("\n### Fills\n");
    print_ops(DPT_IS_FILL);
    puts("\n### Data\n\n| Op | Arguments |\n|---|---|");
    for (const dpt_op_info *const *info = dpt_caffe2_data_ops; *info; info++)
        print_row(*info, false);
    puts("\n## Caffe layers\n\n"
         "Any other type is refused. [Caffe nets and solvers](caffe.md) gives the settings that are refused too.\n");
    print_layers();
    return fflush(stdout) != 0;
}
