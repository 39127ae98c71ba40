func.func @main() {
  tf_executor.graph {
    %first = tf_executor.island wraps "tf.NoOp"() : () -> ()
    %0:2 = tf_executor.island wraps "tf.HashTableV2"() {key_dtype = !tf_type.string, value_dtype = i64} : () -> tensor<!tf_type.resource>
    %1:2 = tf_executor.island(%first) wraps "tf.Const"() {value = dense<"words.txt"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
    %2 = tf_executor.island(%0#1) wraps "tf.InitializeTableFromTextFileV2"(%0#0, %1#0) {device = "/CPU:0", key_index = -2 : i64, value_index = -1 : i64} : (tensor<!tf_type.resource>, tensor<!tf_type.string>) -> () loc("fill")
    %3:3 = tf_executor.island {
      %name = "tf.Const"() {value = dense<"others.txt"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
      %table = "tf.HashTableV2"() {key_dtype = !tf_type.string, value_dtype = i64} : () -> tensor<!tf_type.resource>
      tf_executor.yield %table, %name : tensor<!tf_type.resource>, tensor<!tf_type.string>
    }
    %4 = tf_executor.island {
      "tf.InitializeTableFromTextFileV2"(%3#0, %3#1) {key_index = -2 : i64, value_index = -1 : i64} : (tensor<!tf_type.resource>, tensor<!tf_type.string>) -> ()
      tf_executor.yield
    }
    tf_executor.fetch %2, %4 : !tf_executor.control, !tf_executor.control
  }
  return
}
