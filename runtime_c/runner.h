/* The table that tells the runner about a model. It is generated for each one, and the runner is not. */
#ifndef JAXEDGE_RUNNER_H
#define JAXEDGE_RUNNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define JAXEDGE_RUNNER_GUARD_BYTES 64
#define JAXEDGE_RUNNER_FILE_HEADER_BYTES 32

/* Memory with JAXEDGE_RUNNER_GUARD_BYTES to spare on each side. */
typedef struct {
    const char *description;
    uint8_t *data;
    size_t bytes;
    bool poisoned;
} jaxedge_runner_buffer;

typedef struct {
    const char *description; /* input x, float32[2,3] */
    const char *type;        /* <f4 */
    const char *shape;       /* (2, 3) */
    uint8_t *data;
    size_t bytes;
    bool is_state;
    size_t element_bytes, rank;
    /* Null for a fixed shape. Otherwise the sizes in this call, and `shape` and `bytes` are the largest. */
    int32_t *sizes;
    const int32_t *largest_sizes;
    /* Of dynamic state: its sizes between calls, which all entries share. */
    int32_t *kept_sizes;
} jaxedge_runner_array;

/* All null for an entry without parameters. */
typedef struct {
    uint8_t *file; /* Room for a parameter file. */
    size_t file_bytes;
    const void **block; /* Which one the calls get. */
    int32_t (*check)(const void *file, size_t bytes);
} jaxedge_runner_parameters;

typedef struct {
    const char *name; /* Empty for a plain function. */
    /* Each list ends with an item that has no description. */
    const jaxedge_runner_buffer *buffers;
    const jaxedge_runner_array *arguments, *results;
    /* Finds the dimensions and the sizes of the results from those of the arguments. Returns what is wrong, or null.
     * State that is kept takes the sizes that the other arguments ask for. */
    const char *(*solve)(bool keeps_state);
    int32_t (*call)(void);
    jaxedge_runner_parameters parameters;
} jaxedge_runner_entry;

/* It ends with null. */
extern const jaxedge_runner_entry *const jaxedge_runner_entries[];

void jaxedge_runner_reset(void);
const char *jaxedge_runner_message(int32_t status);

/* The runner's own, for the model's write hook. */
void runner_print(const char *text, size_t length);

/* The rest is for a model with threads. */
typedef struct {
    int32_t count;
    uint8_t *stacks; /* One for each but the first. */
    size_t stack_bytes;
} jaxedge_runner_workers;

typedef void jaxedge_piece(void *context, int32_t piece, int32_t worker);
extern enum jaxedge_order { ON_THREADS, IN_TURN, IN_REVERSE } jaxedge_runner_order;
void jaxedge_runner_pieces(const jaxedge_runner_workers *workers, jaxedge_piece *work, void *context, int32_t pieces);

#endif
