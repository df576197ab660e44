/* Finds the matrices that an exporter stored twice, perhaps once transposed. */
#include "compiler/onnx/initializers.h"

#include <inttypes.h>

typedef DPT_VEC(const dpt_onnx_initializer *) candidates;

/* Transposing leaves it the same, and few unequal matrices share it. */
static const char *fingerprint(dpt_arena *arena, const dpt_onnx_initializer *matrix)
{
    int64_t rows = matrix->tensor->dims[0], columns = matrix->tensor->dims[1];
    double diagonal = 0;
    for (int64_t i = 0; i < rows && i < columns; i++)
        diagonal += dpt_onnx_initializer_at(matrix, i * columns + i);
    return dpt_arena_format(arena, "%" PRId64 " %a", matrix->count, diagonal);
}

static bool repeats(const dpt_onnx_initializer *a, const dpt_onnx_initializer *b, bool transposed)
{
    int64_t rows = a->tensor->dims[0], columns = a->tensor->dims[1];
    if (b->tensor->dims[transposed] != rows)
        return false;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            if (dpt_onnx_initializer_at(a, row * columns + column) !=
                dpt_onnx_initializer_at(b, transposed ? column * rows + row : row * columns + column))
                return false;
    return true;
}

static void find_twin(dpt_arena *arena, dpt_map *seen, dpt_onnx_initializer *matrix)
{
    const char *key = fingerprint(arena, matrix);
    candidates *alike = dpt_map_get(seen, key);
    if (!alike)
        dpt_map_set(arena, seen, key, alike = DPT_NEW(arena, candidates, 1));
    DPT_FOR (other, *alike) {
        bool is_equal = repeats(matrix, other, false);
        if (is_equal || repeats(matrix, other, true)) {
            matrix->twin = other;
            matrix->weight.is_transposed = !is_equal;
            return;
        }
    }
    DPT_PUSH(arena, *alike, matrix);
}

/* Embeddings go first, and so give the state its layout: a product reads either one at no cost, but Gather wants rows.
 */
void dpt_onnx_find_twins(dpt_arena *arena, const dpt_onnx_survey *survey)
{
    dpt_map seen = {0};
    for (int gathered = 1; gathered >= 0; gathered--)
        DPT_FOR (matrix, survey->initializers)
            if (matrix->verdict == DPT_VERDICT_PARAMETER && matrix->tensor->n_dims == 2 && !matrix->is_uniform &&
                !matrix->is_new && !!(matrix->uses & DPT_USE_GATHER) == gathered)
                find_twin(arena, &seen, matrix);
}
