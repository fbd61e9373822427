SELECT id, order_date, status, amount
FROM landing.orders
WHERE order_date = '{{ ds }}'
