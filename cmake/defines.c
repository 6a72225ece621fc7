/* Compiles only if IS_DEFINED names a macro that the compiler sets to 1. */
#if !IS_DEFINED
#error "The target is another"
#endif
typedef int not_empty;
