/* Stands for a PyTorch that binds a function which Tutti lacks. */

int ncclGroupStart(void);
int ncclFromTheFuture(void);

int torch_main(void) { return ncclGroupStart() + ncclFromTheFuture(); }
