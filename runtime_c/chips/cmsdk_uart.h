// The APB UART of Arm's Cortex-M System Design Kit. `uart` is the address of its registers.
#ifndef JAXEDGE_CHIPS_CMSDK_UART_H
#define JAXEDGE_CHIPS_CMSDK_UART_H

#include "registers.h"

enum { UART_DATA = 0x00, UART_STATE = 0x04, UART_CTRL = 0x08, UART_BAUDDIV = 0x10 };
enum { STATE_TX_FULL = 1, STATE_RX_FULL = 2, CTRL_TX_ENABLE = 1, CTRL_RX_ENABLE = 2 };

static inline void cmsdk_start_uart(uintptr_t uart, uint32_t clock_hertz) {
    REGISTER(uart + UART_BAUDDIV) = (clock_hertz + BOARD_BAUD / 2) / BOARD_BAUD;
    REGISTER(uart + UART_CTRL) = CTRL_TX_ENABLE | CTRL_RX_ENABLE;
    // Drops a stale byte. In QEMU, only a read makes the UART ask for input.
    (void)REGISTER(uart + UART_DATA);
}

static inline void cmsdk_write(uintptr_t uart, uint8_t byte) {
    while (REGISTER(uart + UART_STATE) & STATE_TX_FULL) {}
    REGISTER(uart + UART_DATA) = byte;
}

static inline int cmsdk_read(uintptr_t uart) {
    return REGISTER(uart + UART_STATE) & STATE_RX_FULL ? (int)(REGISTER(uart + UART_DATA) & 0xFF) : -1;
}

#endif
