// Laid out freely, in the older spelling.
#set = affine_set<(i) : (i - 1 >= 0, i <= 9)>
func @main() -> tensor<!tf.string> {
  %dead = constant dense<"words.txt"> : tensor<!tf.string> // stays
  %copy = "tf.Identity"(%dead) : (tensor<!tf.string>) -> tensor<!tf.string>
  %used = constant dense<"oth\65rs.txt"> : tensor<!tf.string>
  %unrelated = constant dense<"words.txt"> : tensor<!tf.string>
  %a = "tf.HashTableV2"() {key_dtype = !tf.string, value_dtype = i64} : () -> tensor<*x!tf.resource>
  "tf.InitializeTableFromTextFileV2"(
      %a,  // the table }
      %copy
  ) {
      "key_index" = -2, value_index = -1, offset = 0x10, _class = ["loc:@a", "b"]
  } : (tensor<*x!tf.resource>, tensor<!tf.string>) -> ()
  unheard_of %used
  %b = "tf.HashTableV2"() {key_dtype = i64, value_dtype = !tf.string} : () -> tensor<!tf.resource> "tf.InitializeTableFromTextFileV2"(%b, %used) {key_index = -1, value_index = -2} : (tensor<!tf.resource>, tensor<!tf.string>) -> () return %used : tensor<!tf.string>
}
{-# dialect_resources: { builtin: { blob: "0x04000000" } } #-}
