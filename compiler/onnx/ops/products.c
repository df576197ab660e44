/* Products of matrices and tensors. */
#include "compiler/onnx/ops/operands.h"

static dpt_term *import_mat_mul(dpt_onnx_node *node)
{
    return dpt_matmul(dpt_onnx_ranked(node, "A", 1, DPT_MAX_RANK), dpt_onnx_ranked(node, "B", 1, DPT_MAX_RANK));
}

static dpt_term *gemm_factor(dpt_onnx_node *node, const char *name, const char *transposes)
{
    dpt_term *matrix = dpt_onnx_ranked(node, name, 2, 2);
    return dpt_onnx_int(node, transposes, 0) ? dpt_transpose(matrix, DPT_SHAPE(1, 0)) : matrix;
}

static dpt_term *import_gemm(dpt_onnx_node *node)
{
    float alpha = dpt_onnx_float(node, "alpha", 1), beta = dpt_onnx_float(node, "beta", 1);
    dpt_term *a = gemm_factor(node, "A", "transA"), *b = gemm_factor(node, "B", "transB");
    dpt_term *y = dpt_matmul(a, b), *c = dpt_onnx_optional(node, "C");
    if (alpha != 1)
        y = dpt_scale(y, alpha);
    if (!c || beta == 0)
        return y;
    dpt_shape both = dpt_broadcast_shape(node->algebra, y->shape, c->shape);
    if (!dpt_shape_equal(&both, &y->shape))
        dpt_onnx_shaped(c, "C", y->shape);
    return dpt_add(y, beta == 1 ? c : dpt_scale(c, beta));
}

/* ---- Einsum. A label is a letter, or a digit for an axis of an ellipsis; those end with the highest digit. */

static const char all_labels[] = "01234567ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
static const char *const letters = all_labels + DPT_MAX_RANK;
enum { LABEL_COUNT = sizeof all_labels - 1, MOST_FACTORS = 256 };

/* A term with a label for each axis. */
typedef struct factor {
    dpt_term *term;
    const char *labels;
} factor;

typedef struct einsum {
    dpt_algebra *algebra;
    dpt_arena *arena;
    const char *equation;
    int64_t sizes[128]; /* by label */
    int mentions[128];
} einsum;

static _Noreturn void refuse(const einsum *sum, const char *fault)
{
    dpt_fail(sum->algebra, "the equation '%.80s' %s; export the model again", sum->equation, fault);
}

/* Those of LABELS that are among OTHERS, or if not IS_AMONG, those that are not. */
static const char *sift(einsum *sum, const char *labels, bool is_among, const char *others)
{
    char *kept = DPT_NEW(sum->arena, char, strlen(labels) + 1), *next = kept;
    for (; *labels; labels++)
        if ((strchr(others, *labels) != NULL) == is_among)
            *next++ = *labels;
    return kept;
}

static const char *join(einsum *sum, const char *a, const char *b, const char *c)
{
    return dpt_arena_format(sum->arena, "%s%s%s", a, b, c);
}

/* The labels that the first LENGTH characters of TEXT spell, if an ellipsis stands for WIDTH axes. */
static const char *read_labels(einsum *sum, const char *text, size_t length, int width)
{
    size_t before = strspn(text, letters), dots = dpt_starts_with(text + before, "...") ? 3 : 0;
    size_t after = strspn(text + before + dots, letters);
    if (before + dots + after != length || before + after > DPT_MAX_RANK)
        refuse(sum, "is malformed");
    width = dots && width > 0 ? width : 0;
    return dpt_arena_format(sum->arena, "%.*s%.*s%.*s", (int)before, text, width, letters - width, (int)after,
                            text + before + dots);
}

static factor read_factor(einsum *sum, const char *text, size_t length, dpt_term *term)
{
    int rank = term->shape.rank, named = (int)strlen(read_labels(sum, text, length, 0));
    const char *labels = read_labels(sum, text, length, rank - named);
    if (strlen(labels) != (size_t)rank)
        refuse(sum, "does not name each axis of its inputs");
    for (int axis = 0; axis < rank; axis++) {
        int label = (unsigned char)labels[axis];
        int64_t size = term->shape.dims[axis];
        if (!sum->mentions[label]++ || sum->sizes[label] == 1)
            sum->sizes[label] = size;
        if (size != 1 && size != sum->sizes[label])
            refuse(sum, "gives one name to axes of different sizes");
    }
    return (factor){term, labels};
}

/* TEXT is what follows the inputs. */
static const char *read_result(einsum *sum, const char *text)
{
    char implied[LABEL_COUNT + 1] = "";
    int count = 0, width = 0;
    for (const char *label = all_labels; *label; label++) {
        int mentions = sum->mentions[(unsigned char)*label];
        if (label < letters ? mentions > 0 : mentions == 1) {
            implied[count++] = *label;
            width += label < letters;
        }
    }
    if (!*text)
        return join(sum, implied, "", "");
    if (!dpt_starts_with(text, "->"))
        refuse(sum, "does not suit the number of inputs");
    const char *labels = read_labels(sum, text + 2, strlen(text + 2), width);
    for (const char *label = labels; *label; label++)
        if (!sum->mentions[(unsigned char)*label] || strchr(label + 1, *label))
            refuse(sum, "repeats a name in its output, or has one there that no input has");
    return labels;
}

static dpt_shape shape_of(einsum *sum, const char *labels)
{
    int64_t dims[LABEL_COUNT];
    size_t rank = strlen(labels);
    for (size_t axis = 0; axis < rank; axis++)
        dims[axis] = sum->sizes[(unsigned char)labels[axis]];
    return dpt_checked_shape(sum->algebra, dims, rank);
}

static int64_t size_of(einsum *sum, const char *labels)
{
    dpt_shape shape = shape_of(sum, labels);
    return dpt_shape_count(&shape);
}

/* X with its axes in the order of LABELS. */
static dpt_term *arrange(factor x, const char *labels)
{
    dpt_shape order = {.rank = x.term->shape.rank};
    for (int axis = 0; axis < order.rank; axis++)
        order.dims[axis] = strchr(x.labels, labels[axis]) - x.labels;
    return dpt_transpose(x.term, order);
}

/* The diagonal of the axes FIRST and SECOND, which takes the place of the first. */
static dpt_term *diagonal(dpt_term *x, int first, int second)
{
    int64_t size = x->shape.dims[first];
    x = dpt_move_axis(x, second, first + 1);
    dpt_shape merged = x->shape;
    merged.dims[first] *= merged.dims[first + 1];
    merged.dims[first + 1] = 1;
    return dpt_slice(dpt_squeeze(dpt_reshape(x, merged), first + 1), first, 0, size, size + 1);
}

/* X without the axes that only broadcast, that repeat a label, or that can be summed as they are not NEEDED. */
static factor simplify(einsum *sum, factor x, const char *needed)
{
    for (int axis = x.term->shape.rank - 1; axis >= 0; axis--) {
        char label = x.labels[axis];
        int first = (int)(strchr(x.labels, label) - x.labels);
        if (x.term->shape.dims[axis] != x.term->shape.dims[first])
            refuse(sum, "gives one name to axes of different sizes");
        if (first < axis)
            x.term = diagonal(x.term, first, axis);
        else if (x.term->shape.dims[axis] != sum->sizes[(unsigned char)label])
            x.term = dpt_squeeze(x.term, axis);
        else if (!strchr(needed, label))
            x.term = dpt_squeeze(dpt_reduce("sum", x.term, 1U << axis), axis);
        else
            continue;
        x.labels = dpt_arena_format(sum->arena, "%.*s%s", axis, x.labels, x.labels + axis + 1);
    }
    return x;
}

static dpt_term *as_matrices(einsum *sum, factor x, const char *stack, const char *rows, const char *columns)
{
    dpt_term *matrices = dpt_reshape(arrange(x, join(sum, stack, rows, columns)),
                                     DPT_SHAPE(size_of(sum, stack), size_of(sum, rows), size_of(sum, columns)));
    return *stack ? matrices : dpt_squeeze(matrices, 0);
}

/* The product of A and B, summed over the labels that are not NEEDED. */
static factor contract(einsum *sum, factor a, factor b, const char *needed)
{
    b = simplify(sum, b, join(sum, needed, a.labels, ""));
    a = simplify(sum, a, join(sum, needed, b.labels, ""));
    b = simplify(sum, b, join(sum, needed, a.labels, "")); /* A may have lost one that it only broadcast */
    const char *shared = sift(sum, a.labels, true, b.labels);
    const char *stack = sift(sum, shared, true, needed), *inner = sift(sum, shared, false, needed);
    const char *rows = sift(sum, a.labels, false, shared), *columns = sift(sum, b.labels, false, shared);
    dpt_term *left = as_matrices(sum, a, stack, rows, inner), *right = as_matrices(sum, b, stack, inner, columns);
    const char *labels = join(sum, stack, rows, columns);
    return (factor){dpt_reshape(dpt_matmul(left, right), shape_of(sum, labels)), labels};
}

static dpt_term *import_einsum(dpt_onnx_node *node)
{
    einsum sum = {.algebra = node->algebra, .arena = node->arena, .equation = dpt_onnx_text(node, "equation", "")};
    size_t count = node->inputs.count;
    if (!count || count > MOST_FACTORS)
        dpt_fail(node->algebra, "expected 1 to %d inputs, found %zu; export the model again", MOST_FACTORS, count);
    factor *factors = DPT_NEW(node->arena, factor, count);
    const char *text = sift(&sum, sum.equation, false, " ");
    for (size_t i = 0; i < count; i++) {
        if (i && *text++ != ',')
            refuse(&sum, "does not suit the number of inputs");
        size_t length = strcspn(text, ",-");
        factors[i] = read_factor(&sum, text, length, node->inputs.items[i]);
        text += length;
    }

    /* What the result, and the factors after each, still need. */
    const char **needed = DPT_NEW(node->arena, const char *, count), *result = read_result(&sum, text);
    needed[count - 1] = result;
    for (size_t i = count - 1; i > 0; i--)
        needed[i - 1] = join(&sum, needed[i], sift(&sum, factors[i].labels, false, needed[i]), "");
    factor product = factors[0];
    for (size_t i = 1; i < count; i++)
        product = contract(&sum, product, factors[i], needed[i]);
    return arrange(simplify(&sum, product, result), result);
}

const dpt_onnx_op dpt_onnx_product_ops[] = {
    {"Einsum", import_einsum, .inputs = NULL},
    {"Gemm", import_gemm, .inputs = "A B C"},
    {"MatMul", import_mat_mul, .inputs = "A B"},
    {0},
};
