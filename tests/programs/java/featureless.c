// Nothing in it says JNI, so only a class loader can make it a JNI library.
int featureless(void) { return 7; }
