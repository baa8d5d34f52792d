;; A placement plug-in. Jobs with the label data=restricted go only to workers with the label region=eu, and
;; the lower a worker's label price, from 0 to 10, the better it scores.
;;
;;   kubectl create configmap site-rules --namespace kueue-system --from-file examples/plugin.wat
(module
  (import "roadstead" "get" (func $get (param i32 i32 i32 i32) (result i32)))
  (import "roadstead" "number" (func $number (param i32 i32) (result f64)))
  (import "roadstead" "reason" (func $reason (param i32 i32)))

  (memory (export "memory") 1)
  (data (i32.const 0) "/pod/metadata/labels/data")
  (data (i32.const 32) "/node/metadata/labels/region")
  (data (i32.const 64) "/node/metadata/labels/price")
  (data (i32.const 96) "restricted")
  (data (i32.const 112) "eu")
  (data (i32.const 128) "restricted data stays in the EU")
  (global $buffer i32 (i32.const 256))

  ;; Whether the value at a path is this text.
  (func $is (param $path i32) (param $path_length i32) (param $text i32) (param $length i32) (result i32)
    (if (i32.ne
          (call $get (local.get $path) (local.get $path_length) (global.get $buffer) (local.get $length))
          (local.get $length))
      (then (return (i32.const 0))))
    (loop $bytes
      (local.set $length (i32.sub (local.get $length) (i32.const 1)))
      (if (i32.ne
            (i32.load8_u (i32.add (global.get $buffer) (local.get $length)))
            (i32.load8_u (i32.add (local.get $text) (local.get $length))))
        (then (return (i32.const 0))))
      (br_if $bytes (local.get $length)))
    (i32.const 1))

  (func (export "filter") (result i32)
    (call $reason (i32.const 128) (i32.const 31))
    (i32.and
      (call $is (i32.const 0) (i32.const 25) (i32.const 96) (i32.const 10))
      (i32.eqz (call $is (i32.const 32) (i32.const 28) (i32.const 112) (i32.const 2)))))

  ;; With no price, the difference is NaN, which becomes 0.
  (func (export "score") (result i32)
    (i32.trunc_sat_f64_s (f64.sub (f64.const 10) (call $number (i32.const 64) (i32.const 27))))))
