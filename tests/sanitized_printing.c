/* The printing routines on the host. Each line of input is a case: the routine, the words of scratch, and in hex the
 * settings, the shape and the data. Each gets an allocation of its exact size, so that the sanitizer guards it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "print.h"

void jaxedge_write(const char *text, size_t length) {
    while (length--) printf("%02x", (uint8_t)*text++);
}

static const char *next_field(void) { return strtok(NULL, " \n"); }

/* The first letter only keeps an empty field from vanishing. */
static void *next_bytes(void) {
    const char *hex = next_field() + 1;
    size_t length = strlen(hex) / 2;
    uint8_t *bytes = malloc(length);
    for (size_t index = 0; index < length; index++) sscanf(hex + 2 * index, "%2hhx", &bytes[index]);
    return bytes;
}

int main(void) {
    static char line[1 << 16];
    while (fgets(line, sizeof line, stdin)) {
        const char *routine = strtok(line, " ") + strlen("jaxedge_print_");
        uint32_t *scratch = malloc(sizeof *scratch * atoi(next_field()));
        void *settings = next_bytes(), *shape = next_bytes(), *data = next_bytes();
        if (!strcmp(routine, "integer")) jaxedge_print_integer(data, settings, scratch);
        if (!strcmp(routine, "float")) jaxedge_print_float(data, settings, scratch);
        if (!strcmp(routine, "complex")) jaxedge_print_complex(data, settings, scratch);
        if (!strcmp(routine, "integers")) jaxedge_print_integers(data, shape, settings, scratch);
        if (!strcmp(routine, "floats")) jaxedge_print_floats(data, shape, settings, scratch);
        free(scratch), free(settings), free(shape), free(data);
        puts("");
        fflush(stdout);
    }
    return 0;
}
