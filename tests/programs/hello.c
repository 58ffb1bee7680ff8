/* Greets, for tests of how a program is found and started. */
#include <stdio.h>

int main(void) { puts("hello"); }
