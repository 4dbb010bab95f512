/* Stands for the library of the other GPU maker, to which future_torch.c links. */

int ncclGroupStart(void) { return 0; }
