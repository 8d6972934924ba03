# 订单库
server:
  port: 8080
spring:
  datasource:
    type: com.alibaba.druid.pool.DruidDataSource
    druid:
      orders:
        url: jdbc:mysql://localhost:3306/orders?characterEncoding=utf8&serverTimezone=GMT%2B8&useSSL=false
        username: orders
        password: 007123
        max-active: 30   # 覆盖
      archive:
        enabled: false
        url:
        password:
      initialSize: 2
      min-idle: 6
      maxActive: 12
      maxWait: 45000
      socketTimeout: 90000
      validationQuery: SELECT 1 FROM DUAL
      validation-query-timeout: 2
      minEvictableIdleTimeMillis: 240000
      removeAbandoned: true
      removeAbandonedTimeout: 180
      madeUpKey: 1
      statViewServlet:
        enabled: true
        allow:
        login-password: console-secret
      filter:
        stat:
          enabled: true
          slow-sql-millis: 1500
        wall:
          config:
            multi-statement-allow: true
  redis:
    password: ${NEVER_READ}
