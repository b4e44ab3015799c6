/* The main program of model.elf: reads inputs, calls the model, writes outputs, and repeats. */
#include "runner.h"

#include "npy.h"
#include "platform.h"
#include "stream.h"

/* The poison reads as NaN in every float type, so a result that depends on it shows. */
enum { GUARD = 0xA5, POISON = 0xFF, CHEAP_POISON_BYTES = 16384 };

#define EACH(item, list) for (__typeof__(&(list)[0]) item = (list); item->description; item++)
#define EACH_ENTRY(item) for (const jaxedge_runner_entry *const *item = jaxedge_runner_entries; *item; item++)

static bool pass_state, paced, poison_all, frame_text, reads_file, takes_commands;
static const jaxedge_runner_entry *entry;
enum jaxedge_order jaxedge_runner_order;

/* What follows `start` in `text`, or null if it starts otherwise. */
static const char *after(const char *text, const char *start) {
    while (*start && *text == *start) text++, start++;
    return *start ? NULL : text;
}

static bool equal(const char *first, const char *second) {
    const char *rest = after(first, second);
    return rest && !*rest;
}

static _Noreturn void show_usage(int status) {
    REPORT("Reads one .npy file per input from standard input, writes one per output, and repeats (format 1).\n"
           "  --pass-state  read the state with each call's inputs, instead of keeping it between calls\n"
           "  --paced       read one byte, such as a newline, before each call\n"
           "  --poison      fill even a large workspace with NaN before each call\n"
           "  --frame-text  send printed text on standard output, as 'T', a 32-bit length and the bytes\n"
           "  --commands    keep the state for all entries, and read a command before each step\n"
           "  --in-turn     start no threads, and run a loop's pieces one after the other\n"
           "  --in-reverse  the same from the last piece to the first, each as another worker\n");
    bool has_parameters = false;
    EACH_ENTRY(each) has_parameters |= (*each)->parameters.file != NULL;
    if (has_parameters) REPORT("  --parameters  first read a parameter file, and use it in place of the defaults\n");
    if (*jaxedge_runner_entries[0]->name) REPORT("  --entry NAME  call this entry\n");
    EACH_ENTRY(each) {
        if (*(*each)->name) REPORT("entry ", (*each)->name, "\n");
        EACH(array, (*each)->arguments) REPORT(array->description, array->is_state ? " (state)\n" : "\n");
        EACH(array, (*each)->results) REPORT(array->description, array->is_state ? " (state)\n" : "\n");
    }
    platform_exit(status);
}

static void choose_entry(const char *name) {
    EACH_ENTRY(each) {
        if (*name && equal(name, (*each)->name)) return (void)(entry = *each);
    }
    REPORT("error: there is no entry '", name, "'\n"), show_usage(2);
}

static void read_options(char **arguments) {
    if (!jaxedge_runner_entries[1]) entry = jaxedge_runner_entries[0];
    for (const char *name; *arguments; arguments++) {
        if (equal(*arguments, "--pass-state")) pass_state = true;
        else if (equal(*arguments, "--paced")) paced = true;
        else if (equal(*arguments, "--poison")) poison_all = true;
        else if (equal(*arguments, "--frame-text")) frame_text = true;
        else if (equal(*arguments, "--commands")) takes_commands = true;
        else if (equal(*arguments, "--in-turn")) jaxedge_runner_order = IN_TURN;
        else if (equal(*arguments, "--in-reverse")) jaxedge_runner_order = IN_REVERSE;
        else if (equal(*arguments, "--parameters")) reads_file = true;
        else if (equal(*arguments, "--entry")) choose_entry(arguments[1] ? *++arguments : "");
        /* Semihosting divides the command line only before a dash. */
        else if ((name = after(*arguments, "--entry ")) || (name = after(*arguments, "--entry="))) choose_entry(name);
        else if (equal(*arguments, "--help")) show_usage(0);
        else REPORT("error: unknown option ", *arguments, "\n"), show_usage(2);
    }
    if (!entry && takes_commands) entry = jaxedge_runner_entries[0];
    if (!entry) REPORT("error: choose an entry with --entry NAME\n"), show_usage(2);
    if (takes_commands && pass_state) REPORT("error: --commands keeps the state\n"), show_usage(2);
    if (reads_file && !entry->parameters.file) FAIL("this function has no parameters");
}

/* The block alone is for a caller that has checked it, and does not want the check among the model's instructions. */
static void read_parameters(bool is_whole_file) {
    enum { HEADER = JAXEDGE_RUNNER_FILE_HEADER_BYTES };
    const jaxedge_runner_parameters *const parameters = &entry->parameters;
    size_t bytes = !is_whole_file || stream_read(parameters->file, HEADER) ? HEADER : 0;
    if (stream_read(parameters->file + HEADER, parameters->file_bytes - HEADER)) bytes = parameters->file_bytes;
    if (is_whole_file || bytes < parameters->file_bytes) {
        const int32_t status = parameters->check(parameters->file, is_whole_file ? bytes : 0);
        if (status) FAIL(jaxedge_runner_message(status));
    }
    *parameters->block = parameters->file + HEADER;
}

static bool intact(const uint8_t *guard, size_t bytes) {
    uint8_t difference = 0;
    for (size_t index = 0; index < bytes; index++) difference |= guard[index] ^ GUARD;
    return !difference;
}

void runner_print(const char *text, size_t length) {
    if (!frame_text) return stream_write_error(text, length);
    const uint32_t count = (uint32_t)length;
    stream_write("T", 1);
    stream_write(&count, sizeof count);
    stream_write(text, length);
    while (length && text[length - 1] != '\n') length--;
    if (length) stream_flush();
}

static void poison(uint8_t *data, size_t bytes) {
    if (poison_all || bytes <= CHEAP_POISON_BYTES) __builtin_memset(data, POISON, bytes);
}

static _Noreturn void fail_for_overrun(const char *description) {
    FAIL("the model wrote outside ", description, "\nhint: this is a bug in jaxedge; please report it");
}

static const jaxedge_runner_array *recall_sizes(const jaxedge_runner_array *array) {
    if (array->kept_sizes) __builtin_memcpy(array->sizes, array->kept_sizes, array->rank * sizeof(int32_t));
    return array;
}

static void keep_sizes(const jaxedge_runner_array *array) {
    if (array->kept_sizes) __builtin_memcpy(array->kept_sizes, array->sizes, array->rank * sizeof(int32_t));
}

/* Behind the actual end of a result. The room of the state ends at its next array, and kept state fills all of it. */
static size_t guard_bytes(const jaxedge_runner_array *array) {
    if (!array->sizes || (array->is_state && !pass_state)) return 0;
    const size_t spare = array->bytes - npy_bytes(array);
    return array->is_state && spare < JAXEDGE_RUNNER_GUARD_BYTES ? spare : JAXEDGE_RUNNER_GUARD_BYTES;
}

static int32_t call_model(void) {
    EACH(array, entry->arguments) {
        if (!pass_state) recall_sizes(array);
    }
    const char *mismatch = entry->solve(!pass_state);
    if (mismatch) FAIL(mismatch);
    EACH(buffer, entry->buffers) {
        if (buffer->poisoned) poison(buffer->data, buffer->bytes);
    }
    /* A caller's dynamic arrays may end at their actual size, and so they do here. */
    EACH(array, entry->arguments) {
        if (array->sizes && (pass_state || !array->is_state))
            poison(array->data + npy_bytes(array), array->bytes - npy_bytes(array));
    }
    EACH(array, entry->results) __builtin_memset(array->data + npy_bytes(array), GUARD, guard_bytes(array));
    const int32_t status = entry->call();
    stream_flush();
    EACH(array, entry->results) {
        if (!intact(array->data + npy_bytes(array), guard_bytes(array))) fail_for_overrun(array->description);
        if (!status) keep_sizes(array);
    }
    EACH(buffer, entry->buffers) {
        enum { BYTES = JAXEDGE_RUNNER_GUARD_BYTES };
        if (!intact(buffer->data - BYTES, BYTES) || !intact(buffer->data + buffer->bytes, BYTES))
            fail_for_overrun(buffer->description);
    }
    if (status < 0 || (status && !takes_commands))
        FAIL("the model returned status ", stream_decimal(status), ": ", jaxedge_runner_message(status));
    return status;
}

static void set_guards(void) {
    EACH(buffer, entry->buffers) {
        __builtin_memset(buffer->data - JAXEDGE_RUNNER_GUARD_BYTES, GUARD, JAXEDGE_RUNNER_GUARD_BYTES);
        __builtin_memset(buffer->data + buffer->bytes, GUARD, JAXEDGE_RUNNER_GUARD_BYTES);
    }
}

static uint32_t read_number(void) {
    uint32_t number;
    if (!stream_read(&number, sizeof number)) FAIL("the data ends in the middle of a command");
    return number;
}

static const jaxedge_runner_entry *read_entry(void) {
    uint32_t number = read_number();
    EACH_ENTRY(each) {
        if (!number--) return *each;
    }
    FAIL("there is no entry with that number");
}

static const jaxedge_runner_array *read_state_array(void) {
    uint32_t number = read_number();
    EACH(array, entry->arguments) {
        if (!number-- && array->is_state) return array;
    }
    FAIL("the input with that number is not state");
}

static void set_state(const jaxedge_runner_array *array) { npy_read(array), keep_sizes(array); }

static void call_on_kept_state(void) {
    EACH(array, entry->arguments) {
        if (!array->is_state) npy_read(array);
    }
    const int32_t status = call_model();
    if (status) return stream_write("F", 1), stream_write(&status, sizeof status);
    EACH(array, entry->results) {
        if (!array->is_state) npy_write(array);
    }
    stream_write("\n", 1);
}

static _Noreturn void obey_commands(void) {
    for (char command; stream_read(&command, 1); stream_flush()) {
        if (command == 'E') entry = read_entry(), set_guards();
        else if (command == 'R') jaxedge_runner_reset();
        else if (command == 'G') npy_write(recall_sizes(read_state_array()));
        else if (command == 'S') set_state(read_state_array());
        else if (command == '\n') call_on_kept_state();
        else if (command == 'P' && entry->parameters.file) read_parameters(false), call_on_kept_state();
        else FAIL("there is no command with the code ", stream_decimal((uint8_t)command), " for this entry");
    }
    platform_exit(0);
}

void runner_main(char **arguments) {
    read_options(arguments);
    set_guards();
    if (!pass_state) jaxedge_runner_reset();
    if (reads_file) read_parameters(true);
    if (takes_commands) obey_commands();

    bool reads_input = paced;
    EACH(array, entry->arguments) reads_input |= pass_state || !array->is_state;
    do {
        char trigger;
        if (paced && !stream_read(&trigger, 1)) break;
        if (paced && trigger == 'P' && entry->parameters.file) read_parameters(false);
        EACH(array, entry->arguments) {
            if (pass_state || !array->is_state) npy_read(array);
        }
        call_model();
        EACH(array, entry->results) npy_write(array);
        /* Without outputs, nothing else would tell the caller that the call has ended. */
        if (paced) stream_write("\n", 1);
        stream_flush();
    } while (reads_input && !stream_at_end());
    platform_exit(0);
}
