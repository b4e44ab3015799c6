/* The server and the .npy reader on the host. Each line of input is a case: a letter, then its bytes in hex.
 * Each line of output is what the runtime wrote, in hex. Every array stands alone, so that the sanitizer guards it. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "board.h"
#include "npy.h"
#include "server.h"
#include "stream.h"

static uint8_t received[1 << 14];
static size_t position, length;
static jmp_buf case_over;

void board_write(uint8_t byte) { printf("%02x", byte); }

int board_read(void) {
    static unsigned polls;
    if (++polls % 3 == 0) return -1;
    if (position == length) longjmp(case_over, 1);
    return received[position++];
}

/* A model that prints, and gives its 8 bytes back in reverse. A first byte of 1 fails a check, and 2 overruns. */
static uint8_t input[8], output[8], workspace[4 + 2 * JAXEDGE_SERVER_GUARD_BYTES];
static uint32_t output_bytes[1];
static const jaxedge_slot inputs[] = {{input, sizeof input}}, outputs[] = {{output, sizeof output}};
static const jaxedge_served_entry entry = {
    {0, 1, 2, 3, 4, 5, 0x7D, 0x7E}, 1, 1, inputs, outputs, output_bytes, {workspace + JAXEDGE_SERVER_GUARD_BYTES, 4},
};
const jaxedge_served_model jaxedge_served = {{0, 1, 2, 3, 4, 5, 0x7D, 0x7E}, 1, &entry};

void jaxedge_served_call(const jaxedge_served_entry *called, jaxedge_outcome *outcome, bool count_cycles) {
    jaxedge_server_print("~\n}", 3);
    for (size_t index = 0; index < sizeof input; index++) output[index] = input[sizeof input - 1 - index];
    if (input[0] == 2) called->workspace.data[4] = 0;
    *outcome = (jaxedge_outcome){input[0] == 1, count_cycles ? 99 : 0, 64};
}

bool stream_at_end(void) { return position == length; }

bool stream_read(void *data, size_t count) {
    if (count > length - position) return false;
    memcpy(data, received + position, count);
    position += count;
    return true;
}

void stream_write(const void *data, size_t count) {
    for (size_t index = 0; index < count; index++) board_write(((const uint8_t *)data)[index]);
}

const char *stream_decimal(int32_t number) {
    static char text[12];
    snprintf(text, sizeof text, "%d", (int)number);
    return text;
}

void stream_fail(const char *const *parts) {
    for (; *parts; parts++) stream_write(*parts, strlen(*parts));
    longjmp(case_over, 1);
}

static void echo_array(bool is_dynamic) {
    static uint8_t data[3 * 2 * 2];
    static int32_t sizes[2];
    static const int32_t largest[] = {3, 2};
    const jaxedge_runner_array array = {
        "input x", "<i2", "(3, 2)", data, sizeof data, false, 2, 2, is_dynamic ? sizes : NULL, largest, NULL,
    };
    npy_read(&array);
    npy_write(&array);
}

int main(void) {
    static char line[2 * sizeof received];
    while (fgets(line, sizeof line, stdin)) {
        position = length = 0;
        while (sscanf(line + 1 + 2 * length, "%2hhx", &received[length]) == 1) length++;
        if (!setjmp(case_over)) {
            while (line[0] == 'S') jaxedge_server_answer();
            echo_array(line[0] == 'D');
        }
        puts("");
        fflush(stdout);
    }
    return 0;
}
