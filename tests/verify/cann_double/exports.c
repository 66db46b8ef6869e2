// Gives some of the double's functions their real names. An indirect function needs no second copy of the prototype.
typedef void Function(void);

#define EXPORT(name)                      \
  extern Function double_##name;          \
  static Function* resolve_##name(void) { \
    return double_##name;                 \
  }                                       \
  Function name __attribute__((ifunc("resolve_" #name)));

// NOLINTBEGIN(readability-identifier-naming): these are CANN's names
#ifdef EXPORT_RUNTIME
EXPORT(aclInit)
EXPORT(aclFinalize)
EXPORT(aclGetRecentErrMsg)
EXPORT(aclGetDeviceCapability)
EXPORT(aclrtGetSocName)
EXPORT(aclrtGetDeviceCount)
EXPORT(aclrtSetDevice)
EXPORT(aclrtResetDevice)
EXPORT(aclrtGetCurrentContext)
EXPORT(aclrtSetCurrentContext)
EXPORT(aclrtGetMemInfo)
EXPORT(aclrtCreateStream)
EXPORT(aclrtDestroyStream)
EXPORT(aclrtSynchronizeStreamWithTimeout)
EXPORT(aclrtCreateEvent)
EXPORT(aclrtDestroyEvent)
EXPORT(aclrtRecordEvent)
EXPORT(aclrtStreamWaitEvent)
EXPORT(aclrtEventElapsedTime)
EXPORT(aclrtMalloc)
EXPORT(aclrtFree)
EXPORT(aclrtMallocHost)
EXPORT(aclrtFreeHost)
EXPORT(aclrtMemcpy)
EXPORT(aclrtMemcpyAsync)
EXPORT(aclrtMemsetAsync)
EXPORT(aclrtHostRegister)
EXPORT(aclrtHostUnregister)
EXPORT(aclCreateDataBuffer)
EXPORT(aclDestroyDataBuffer)
#endif

#ifdef EXPORT_NEWER_RUNTIME
EXPORT(aclrtGetDeviceInfo)
EXPORT(aclrtMallocHostWithCfg)
#endif

#ifdef EXPORT_DESCRIPTIONS
EXPORT(aclCreateTensorDesc)
EXPORT(aclDestroyTensorDesc)
EXPORT(aclSetTensorPlaceMent)
#endif

#ifdef EXPORT_ATTRIBUTES
EXPORT(aclopCreateAttr)
EXPORT(aclopDestroyAttr)
EXPORT(aclopSetAttrBool)
#endif

#ifdef EXPORT_COMPILER
EXPORT(aclSetCompileopt)
EXPORT(aclopCompileAndExecute)
#endif

#ifdef EXPORT_TENSORS
EXPORT(aclCreateTensor)
EXPORT(aclDestroyTensor)
#endif

#ifdef EXPORT_HANS
EXPORT(aclnnHansEncodeGetWorkspaceSize)
EXPORT(aclnnHansEncode)
EXPORT(aclnnHansDecodeGetWorkspaceSize)
EXPORT(aclnnHansDecode)
#endif

#ifdef EXPORT_NETWORK
EXPORT(aclnnMatmulGetWorkspaceSize)
EXPORT(aclnnMatmul)
EXPORT(aclnnApplyAdamWGetWorkspaceSize)
EXPORT(aclnnApplyAdamW)
#endif

#ifdef EXPORT_COMMUNICATORS
EXPORT(HcclGetRootInfo)
EXPORT(HcclCommInitRootInfo)
EXPORT(HcclCommDestroy)
#endif

#ifdef EXPORT_COLLECTIVES
EXPORT(HcclAllGather)
EXPORT(HcclReduceScatter)
EXPORT(HcclAllReduce)
EXPORT(HcclScatter)
EXPORT(HcclSend)
EXPORT(HcclRecv)
#endif
// NOLINTEND(readability-identifier-naming)
