// Laid out freely, in the older spelling.
#set = affine_set<(i) : (i - 1 >= 0, i <= 9)>
func @main() -> tensor<!tf.string> {
   // stays
  %used = constant dense<"oth\65rs.txt"> : tensor<!tf.string>
  %unrelated = constant dense<"words.txt"> : tensor<!tf.string>
  %a = "tf.HashTableV2"() {key_dtype = !tf.string, value_dtype = i64} : () -> tensor<*x!tf.resource>
  %vocab_keys = "tf.Const"() {value = dense<["oak", "elm"]> : tensor<2x!tf.string>} : () -> tensor<2x!tf.string>
  %vocab_values = "tf.Const"() {value = dense<[16, 17]> : tensor<2xi64>} : () -> tensor<2xi64>
  "tf.LookupTableImportV2"(%a, %vocab_keys, %vocab_values) {_class = ["loc:@a", "b"]} : (tensor<*x!tf.resource>, tensor<2x!tf.string>, tensor<2xi64>) -> ()
  unheard_of %used
  %b = "tf.HashTableV2"() {key_dtype = i64, value_dtype = !tf.string} : () -> tensor<!tf.resource> %vocab1_keys = constant dense<[0]> : tensor<1xi64>
  %vocab1_values = constant dense<["ash"]> : tensor<1x!tf.string>
  "tf.LookupTableImportV2"(%b, %vocab1_keys, %vocab1_values) : (tensor<!tf.resource>, tensor<1xi64>, tensor<1x!tf.string>) -> () return %used : tensor<!tf.string>
}
{-# dialect_resources: { builtin: { blob: "0x04000000" } } #-}
