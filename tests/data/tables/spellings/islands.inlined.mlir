func.func @main() {
  tf_executor.graph {
    %first = tf_executor.island wraps "tf.NoOp"() : () -> ()
    %0:2 = tf_executor.island wraps "tf.HashTableV2"() {key_dtype = !tf_type.string, value_dtype = i64} : () -> tensor<!tf_type.resource>
    %1:2 = tf_executor.island(%first) wraps "tf.Const"() {value = dense<"words.txt"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
    %vocab_keys, %vocab_keys_control = tf_executor.island(%1#1) wraps "tf.Const"() {value = dense<["oak", "elm"]> : tensor<2x!tf_type.string>} : () -> tensor<2x!tf_type.string> loc("fill")
    %vocab_values, %vocab_values_control = tf_executor.island(%1#1) wraps "tf.Const"() {value = dense<[0, 1]> : tensor<2xi64>} : () -> tensor<2xi64> loc("fill")
    %2 = tf_executor.island(%0#1) wraps "tf.LookupTableImportV2"(%0#0, %vocab_keys, %vocab_values) {device = "/CPU:0"} : (tensor<!tf_type.resource>, tensor<2x!tf_type.string>, tensor<2xi64>) -> () loc("fill")
    %3:3 = tf_executor.island {
      %name = "tf.Const"() {value = dense<"others.txt"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
      %table = "tf.HashTableV2"() {key_dtype = !tf_type.string, value_dtype = i64} : () -> tensor<!tf_type.resource>
      tf_executor.yield %table, %name : tensor<!tf_type.resource>, tensor<!tf_type.string>
    }
    %4 = tf_executor.island {
      %vocab1_keys = "tf.Const"() {value = dense<["ash"]> : tensor<1x!tf_type.string>} : () -> tensor<1x!tf_type.string>
      %vocab1_values = "tf.Const"() {value = dense<[0]> : tensor<1xi64>} : () -> tensor<1xi64>
      "tf.LookupTableImportV2"(%3#0, %vocab1_keys, %vocab1_values) : (tensor<!tf_type.resource>, tensor<1x!tf_type.string>, tensor<1xi64>) -> ()
      tf_executor.yield
    }
    tf_executor.fetch %2, %4 : !tf_executor.control, !tf_executor.control
  }
  return
}
