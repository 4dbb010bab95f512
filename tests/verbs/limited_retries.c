// Makes Soft-RoCE give up on a dead link after about 4 s. libfabric asks for seven retries, after which a NIC
// fails the queue pair; Soft-RoCE takes seven to mean no limit. For LD_PRELOAD.

#include <dlfcn.h>
#include <infiniband/verbs.h>

enum { kRetries = 6, kHalfSecond = 17 };  // a timeout is 4.096 us times 2 to this power

int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int attr_mask) {
  int (*next)(struct ibv_qp*, struct ibv_qp_attr*, int) = NULL;
  *(void**)&next = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_modify_qp");
  struct ibv_qp_attr limited = *attr;
  limited.retry_cnt = kRetries;
  limited.timeout = kHalfSecond;
  return next(qp, &limited, attr_mask);
}
