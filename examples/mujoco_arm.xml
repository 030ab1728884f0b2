<!-- A planar arm with two joints, and a target that example-mujoco moves about. -->
<mujoco model="arm">
  <option timestep="0.01" gravity="0 0 0"><flag contact="disable"/></option>
  <default>
    <joint axis="0 0 1" damping="1" armature="0.05"/>
    <geom type="capsule" size="0.02" fromto="0 0 0 0.25 0 0"/>
    <motor gear="10" ctrllimited="true" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body name="upper">
      <joint name="shoulder"/>
      <geom/>
      <body name="lower" pos="0.25 0 0">
        <joint name="elbow"/>
        <geom/>
        <site name="hand" pos="0.25 0 0"/>
      </body>
    </body>
    <body name="target" mocap="true"/>
  </worldbody>
  <actuator>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
  </actuator>
</mujoco>
